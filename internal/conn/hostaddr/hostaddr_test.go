package hostaddr

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAWildcardListenerAdvertisesReachableAddresses(t *testing.T) {
	const working = net.FlagUp | net.FlagRunning
	many := func(network byte, count int) (addresses []netip.Addr) {
		for host := range byte(count) {
			addresses = append(addresses, netip.AddrFrom4([4]byte{10, network, 0, 1 + host}))
		}
		return addresses
	}
	got := reachable([]netInterface{
		{working | net.FlagLoopback, true, many(1, 1)},
		{0, false, many(2, 40)},
		{net.FlagUp, false, many(3, 1)},
		{working, false, many(4, 2)},
		{working, true, many(5, 1)},
	}, 9)
	if !slices.Equal(got, []string{"10.5.0.1:9", "10.4.0.1:9", "10.4.0.2:9", "10.1.0.1:9", "10.3.0.1:9", "127.0.0.1:9"}) {
		t.Errorf("got %v", got)
	}

	crowded := []netInterface{{working, false, many(1, 40)}, {working, false, many(2, 1)}}
	if got := reachable(crowded, 9); len(got) != 32 || got[1] != "10.2.0.1:9" || got[31] != "127.0.0.1:9" {
		t.Errorf("beside an interface with many addresses: %v", got)
	}
	crowded = append(slices.Repeat([]netInterface{{working, false, many(1, 1)}}, 40), netInterface{working, true, many(2, 1)})
	if got := reachable(crowded, 9); len(got) != 32 || got[0] != "10.2.0.1:9" {
		t.Errorf("beside many interfaces: %v", got)
	}
}

func TestGivenAddressesAreTakenAsPeopleTypeThem(t *testing.T) {
	listener := &net.TCPAddr{Port: 9}
	got := Must(Of(listener, []string{" pod-0.example\r", "192.0.2.7:80", "2001:db8::7", "[2001:db8::7]", "[::1]:80", "host:0"}))
	if !slices.Equal(got, []string{"pod-0.example:9", "192.0.2.7:80", "[2001:db8::7]:9", "[2001:db8::7]:9", "[::1]:80", "host:9"}) {
		t.Fatalf("got %v", got)
	}
	for _, bad := range []string{"", ":80", "0.0.0.0", "[::]:80", "a,b", "http://a", "a:http", "a:65536", "$(POD_IP)", "10.0.0.1/24", "fe80::1%a/b"} {
		WantError(t, ErrOf(Of(listener, []string{bad})), errs.ErrRange, "cannot advertise", bad)
	}
	WantError(t, ErrOf(Of(listener, make([]string, 33))), errs.ErrLimit)
}
