package multirail

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// hostOf reads interfaces, each as name=address,address@megabits.
func hostOf(text string) (host []netwatch.Interface) {
	for field := range strings.FieldsSeq(text) {
		name, rest, _ := strings.Cut(field, "=")
		addresses, speed, _ := strings.Cut(rest, "@")
		i := netwatch.Interface{Name: name, Up: true, Tunnel: name == "wg0"}
		i.Megabits, _ = strconv.Atoi(speed)
		for address := range strings.SplitSeq(addresses, ",") {
			i.Addresses = append(i.Addresses, netip.MustParsePrefix(address))
		}
		host = append(host, i)
	}
	return host
}

func TestWhichInterfacesArePaired(t *testing.T) {
	const twoHere, twoThere = "a=10.1.0.1/24 b=10.2.0.1/24", "a=10.1.0.2/24 b=10.2.0.2/24"
	for _, c := range []struct {
		name, here, there string // the connection is between the first addresses
		names             []string
		dialed, want      string
	}{
		{name: "subnets", here: twoHere, there: "a=10.1.0.2/24 c=10.3.0.2/24 b=10.2.0.2/24", want: "10.1.0.1>10.1.0.2 10.2.0.1>10.2.0.2"},
		{name: "a port forward", here: twoHere, there: twoThere, dialed: "10.1.0.9:7"},
		{name: "one host", here: twoHere, there: twoHere},
		{name: "bridges", here: "a=10.1.0.1/24 docker0=172.17.0.1/16", there: "a=10.1.0.2/24 docker0=172.17.0.1/16", want: "10.1.0.1>10.1.0.2"},
		{name: "two families", here: "a=10.1.0.1/24,fd00::1/64", there: "a=10.1.0.2/24,fd00::2/64", want: "10.1.0.1>10.1.0.2"},
		{name: "a VPN beside", here: "a=10.1.0.1/24 wg0=10.9.0.1/24", there: "a=10.1.0.2/24 wg0=10.9.0.2/24", want: "10.1.0.1>10.1.0.2"},
		{name: "through a VPN", here: "wg0=10.9.0.1/24 " + twoHere, there: "wg0=10.9.0.2/24 " + twoThere},
		{name: "link-local", here: "a=10.1.0.1/24 b=10.2.0.1/0", there: "a=10.1.0.2/32 b=169.254.0.2/0", want: "10.1.0.1>10.1.0.2"},
		{
			name: "one subnet", here: "a=10.1.0.1/24 b=10.1.0.3/24 c=10.1.0.5/24", there: "a=10.1.0.2/24 b=10.1.0.4/24",
			want: "10.1.0.1>10.1.0.2 10.1.0.3>10.1.0.4 10.1.0.5>10.1.0.2",
		},
		{
			name: "management", here: "a=10.1.0.1/24@1000 b=10.2.0.1/24@100000", there: "a=10.1.0.2/24@1000 b=10.2.0.2/24@25000",
			want: "(10.1.0.1>10.1.0.2) 10.2.0.1>10.2.0.2",
		},
		{name: "routed", here: twoHere, there: "a=10.3.0.2/24 b=10.4.0.2/24", want: "10.1.0.1>10.3.0.2"},
		{
			name: "routed and named", here: "m=10.0.0.1/24 " + twoHere, there: "m=10.0.0.2/24 a=10.3.0.2/24 b=10.4.0.2/24", names: []string{"a", "b"},
			want: "(10.0.0.1>10.0.0.2) 10.1.0.1>10.3.0.2 10.2.0.1>10.4.0.2",
		},
	} {
		here, there, choice := hostOf(c.here), hostOf(c.there), Choice{Names: c.names}
		from, to := netip.AddrPortFrom(here[0].Addresses[0].Addr(), 9), netip.AddrPortFrom(there[0].Addresses[0].Addr(), 7)
		dialed := to
		if c.dialed != "" {
			dialed = netip.MustParseAddrPort(c.dialed)
		}
		var got []string
		for _, p := range pairUp(here, choice.Offer(here, from, dialed, false), choice.Offer(there, to, from, true), dialed) {
			got = append(got, fmt.Sprintf(map[bool]string{false: "%v>%v", true: "(%v>%v)"}[p.spare], p.Here, p.There.Addr()))
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: the rails are %q, not %q", c.name, got, c.want)
		}
	}
}

func TestAPeersListIsBounded(t *testing.T) {
	host, at := hostOf("a=10.1.0.1/16"), netip.MustParseAddrPort("10.1.0.2:7")
	there := wire.Interfaces{At: at, List: []wire.Interface{{}, {Addresses: []netip.Prefix{{}}}}}
	for i := range 200 {
		there.List = append(there.List, wire.Interface{Addresses: []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.1.1.%d/16", i))}})
	}
	here := Choice{}.Offer(host, netip.MustParseAddrPort("10.1.0.1:9"), at, false)
	if n := len(pairUp(host, here, there, at)); n != wire.MaxAddresses-1 {
		t.Errorf("there are %d rails", n)
	}
}

func TestARailThatKeepsStallingRestsForLonger(t *testing.T) {
	r := new(state)
	s := &Set{rails: []*state{r}}
	for _, want := range []time.Duration{1, 4, 16, 64, 256, 300} {
		s.Blame(r.Rail)
		s.Blame(r.Rail) // by another of its lanes
		if r.rest != want*time.Second {
			t.Fatalf("it rests for %v, not %d s", r.rest, want)
		}
		r.notBefore = clock.Now()
		_, _, report := s.NewLoad().Take()
		report(true)
	}
	r.notBefore -= 2 * forgiveAfter
	s.Blame(r.Rail)
	if r.rest != firstPause {
		t.Errorf("after working for long it rests for %v", r.rest)
	}
}

// A link has room for twice its limit.
func TestRailsThatComeBackOneByOneAllFindRoom(t *testing.T) {
	const limit = 8
	s := new(Set)
	for i := range 4 {
		s.rails = append(s.rails, &state{pair: pair{Rail: Rail{Here: netip.AddrFrom4([4]byte{10, byte(i), 0, 1})}}, failed: i > 0, notBefore: 1 << 62})
	}
	defer func(find func(netip.Addr) netwatch.Interface) { findInterface = find }(findInterface)
	findInterface = func(netip.Addr) netwatch.Interface { return netwatch.Interface{Up: true} }
	load, lanes := s.NewLoad(), 0
	for _, r := range s.rails {
		r.notBefore = 0
		for lanes < limit || load.Lacks(limit) > 0 {
			lanes++
			if lanes > 2*limit {
				t.Fatalf("there is no more room, with these lanes: %v", load.lanes)
			}
			_, _, report := load.Take()
			report(true)
		}
		if load.lanes[r.Rail] < limit/len(s.rails) {
			t.Fatalf("the lanes are %v", load.lanes)
		}
	}
}

func TestOnlyARailsFirstTryIsBrief(t *testing.T) {
	load := (&Set{rails: []*state{{}}}).NewLoad()
	for _, want := range []time.Duration{firstPatience, usualPatience} {
		_, patience, report := load.Take()
		if patience != want {
			t.Errorf("it has %v to answer, not %v", patience, want)
		}
		report(false)
	}
}
