package hostaddr

import (
	"net"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/leaktest"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAWildcardListenerAdvertisesReachableAddresses(t *testing.T) {
	var local []net.Addr
	for _, cidr := range []string{"127.0.0.1/8", "::1/128", "fe80::1/64", "192.0.2.7/24", "2001:db8::7/64"} {
		ip, network, _ := net.ParseCIDR(cidr)
		local = append(local, &net.IPNet{IP: ip, Mask: network.Mask})
	}
	if got := routable(local, 9); !slices.Equal(got, []string{"192.0.2.7:9", "[2001:db8::7]:9", "127.0.0.1:9"}) {
		t.Fatalf("got %v", got)
	}
	if got := routable(slices.Repeat(local, 100), 9); len(got) != 32 || got[31] != "127.0.0.1:9" {
		t.Fatalf("got %v", got)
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
