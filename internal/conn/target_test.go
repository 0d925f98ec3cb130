package conn

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This only parses. Nothing that the fuzzer makes up is dialed.
func FuzzConnectTarget(f *testing.F) {
	ticket := wire.Ticket{Addresses: []string{"127.0.0.1:1"}, Instance: wire.InstanceID(Noise(1, 16)), Key: [32]byte(Noise(2, 32))}.Encode()
	credential := ticket[strings.LastIndex(ticket, "/")+1:]
	for _, start := range []string{
		"", "name", "127.0.0.1:1", "[::1]:1", "::1", "ferry1/127.0.0.1:1/", "ferry1/127.0.0.1:1,[::1]:1/", "ferry1/127.0.0.1/",
		"127.0.0.1:1/", "ferry1%2F127.0.0.1:1%2F", "ferry1 127.0.0.1:1 ",
	} {
		f.Add(start, "")
		f.Add(start, `",`)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		for _, secret := range []string{"", "the key"} {
			m := &Manager{config: Config{Secret: []byte(secret)}}
			for _, where := range []string{before + after, before + credential + after} {
				target, err := m.ParseTarget(where)
				switch {
				case err != nil:
					if !errors.Is(err, errs.ErrNotFound) {
						WantError(t, err, errs.ErrDenied)
					}
				case target.Instance != nil:
					if parsed := Must(wire.ParseTicket(where)); *target.Instance != parsed.Instance || !bytes.Equal(target.credential.Key, parsed.Key[:]) {
						t.Fatalf("got %+v", target)
					}
				case secret == "" || string(target.credential.Key) != secret || !slices.Equal(target.Addresses, []string{where}):
					t.Fatalf("got %+v", target)
				}
				// Connect's errors name the addresses. A host's name may be anything, so the key is safe
				// only after the last colon, which is where it stands in a ticket.
				printed := fmt.Sprint(err)
				if err == nil {
					printed = strings.Join(target.Addresses, ",")
					for _, address := range target.Addresses {
						_, _, err := net.SplitHostPort(address)
						Check(t, err)
					}
				}
				key := credential[len(credential)-20:]
				if strings.Contains(printed, key) && !strings.Contains(before+after, key) && !strings.ContainsAny(after, ":/") {
					t.Fatalf("the key is in %q", printed)
				}
			}
		}
	})
}

func TestAnAgentIsDialedBackAtTheAddressItCameFrom(t *testing.T) {
	all := []string{"10.0.0.1:7", "host:7", "10.0.0.2:7", "127.0.0.1:7"}
	for _, c := range []struct {
		from        string
		known, want []string
	}{
		{"10.0.0.2", all, all[2:3]},
		{"127.0.0.1", all, all[3:]},
		{"10.9.9.9", all, all[:3]},
		{"10.9.9.9", all[3:], all[3:]},
		{"", all, all}, // a Unix socket
	} {
		from, _ := netip.ParseAddr(c.from)
		if got := (&Target{Addresses: c.known}).SeenFrom(from).Addresses; !slices.Equal(got, c.want) {
			t.Errorf("from %q, got %v, want %v", c.from, got, c.want)
		}
	}
}
