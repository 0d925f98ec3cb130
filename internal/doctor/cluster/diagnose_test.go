package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A damage changes the figures of a sound test, which are 48 GB/s and 4 us.
type damage func(rail string, hosts pair, f *Figures)

func broken(f *Figures) { *f = Figures{Error: "no answer"} }
func copied(f *Figures) { f.Fallback, f.Read = "no keys", 5 }
func halved(f *Figures) { f.Read /= 2 }

func onNIC(host int, rail string, spoil func(*Figures)) damage {
	return onPairs(rail, func(p pair) bool { return p.has(host) }, spoil)
}

// onPairs takes an empty rail for all.
func onPairs(rail string, chosen func(pair) bool, spoil func(*Figures)) damage {
	return func(name string, p pair, f *Figures) {
		if strings.HasSuffix(name, rail) && chosen(p) {
			spoil(f)
		}
	}
}

func everywhere(pair) bool { return true }

// generated has hosts h0, h1 and so on, with the NICs a, b and c.
func generated(hosts int) *Report {
	r := new(Report)
	for i := range hosts {
		h := &Host{Name: fmt.Sprint("h", i), Doctor: new(doctor.Report)}
		for _, name := range []string{"a", "b", "c"} {
			h.NICs = append(h.NICs, &NIC{Transport: "rdma", Name: name, LinkGbit: 400})
		}
		r.Hosts = append(r.Hosts, h)
	}
	return r
}

// simulate follows the real schedule.
func (r *Report) simulate(damages ...damage) *Report {
	r.Rails = matchRails(r.Hosts, nil)
	for _, pairs := range rounds(len(r.Hosts)) {
		for _, t := range slices.Concat(firstTrials(r.Rails, pairs)...) {
			f := Figures{Write: 48, Read: 48 - float64(t.hosts[0]%4), Latency: 4 + float64(t.hosts[1]%3)}
			for _, d := range damages {
				d(t.rail.Name, t.hosts, &f)
			}
			t.record(f)
		}
	}
	r.diagnose()
	return r
}

func wantFindings(t *testing.T, r *Report, ok bool, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, f.Label()+" "+f.Where)
	}
	if !slices.Equal(got, want) || r.OK != ok {
		t.Errorf("got %q and ok %v, want %q\n%s", got, r.OK, want, strings.Join(r.Lines(), "\n"))
	}
}

func TestEachFaultIsOneFinding(t *testing.T) {
	acrossRacks := func(p pair) bool { return p[0]/3 != p[1]/3 }
	for _, c := range []struct {
		hosts   int
		damages []damage
		want    []string
	}{
		{64, nil, nil},
		{64, []damage{onNIC(17, "b", broken)}, []string{"broken rdma b on h17"}},
		{64, []damage{onNIC(17, "b", halved), onNIC(40, "b", broken)}, []string{"broken rdma b on h40", "slow rdma b on h17"}},
		{3, []damage{onNIC(0, "a", halved), onNIC(2, "c", broken)}, []string{"broken rdma c on h2", "slow rdma a on h0"}},
		{4, []damage{onNIC(0, "a", broken), onNIC(3, "a", broken)}, []string{"broken rdma a on h0", "broken rdma a on h3"}},
		{5, []damage{onNIC(1, "", broken)}, []string{"broken every rail on h1"}},
		{5, []damage{onNIC(1, "a", halved), onNIC(1, "c", halved)}, []string{"slow rdma a and rdma c on h1"}},
		{8, []damage{onPairs("c", everywhere, broken)}, []string{"broken rdma c as a whole"}},
		{8, []damage{onPairs("c", everywhere, halved), onNIC(2, "c", halved)}, []string{"slow rdma c on h2", "slow rdma c as a whole"}},
		{8, []damage{onPairs("", everywhere, func(f *Figures) { f.Write = 10 })}, []string{"slow every rail as a whole"}},
		{8, []damage{onPairs("", func(p pair) bool { return p.has(2) && p.has(5) }, broken)}, []string{"broken every rail between h2 and h5"}},
		{6, []damage{onPairs("a", acrossRacks, broken)}, []string{"broken rdma a between groups of hosts (h0, h1 and h2; h3, h4 and h5)"}},
		{8, []damage{onPairs("a", func(p pair) bool { return p.has(4) && !p.has(1) }, halved)}, []string{"slow rdma a on h4"}},
		{8, []damage{onNIC(6, "b", func(f *Figures) { f.Latency = 90 })}, []string{"latency rdma b on h6"}},
		{8, []damage{onNIC(6, "", copied)}, []string{"copied every rail on h6"}},
		{8, []damage{onPairs("", everywhere, copied), onNIC(6, "b", halved)}, []string{"copied every rail as a whole", "slow rdma b on h6"}},
		{8, []damage{onPairs("a", func(p pair) bool { return p[0]+p[1] == 7 }, halved)}, []string{"slow rdma a between scattered pairs of hosts"}},
		{8, []damage{onNIC(6, "a", func(f *Figures) { f.Detour = "by b" })}, []string{"detour rdma a on h6"}},
		{2, []damage{onNIC(1, "a", broken), onNIC(1, "b", halved)}, []string{"broken rdma a between h0 and h1", "slow rdma b between h0 and h1"}},
		{1, nil, []string{"untested the network"}},
	} {
		isBroken := len(c.want) > 0 && strings.HasPrefix(c.want[0], "broken")
		wantFindings(t, generated(c.hosts).simulate(c.damages...), !isBroken, c.want...)
	}
}

func TestWhatHostsSayOfThemselvesIsFound(t *testing.T) {
	r := generated(4)
	r.Hosts[1].NICs = r.Hosts[1].NICs[:2]
	r.Hosts[2].NICs[0].Error = "its link is down"
	r.Hosts[3].Doctor.Checks = []doctor.Result{{Name: "tcp", Status: doctor.Failed}, {Name: "shm", Status: doctor.Works}}
	for _, h := range r.Hosts {
		h.Doctor.Checks = append(h.Doctor.Checks, doctor.Result{Name: "huge_pages", Status: doctor.Warning})
	}
	wantFindings(t, r.simulate(), false, "broken rdma a on h2", "missing rdma c on h1", "failed tcp on h3", "warning huge_pages on every host")
}

func TestInterfacesAreComparedOnlyWithTheirLike(t *testing.T) {
	r := generated(5)
	for i, h := range r.Hosts {
		for j, n := range h.NICs {
			n.Transport, n.LinkGbit, n.Address = "tcp", 0, netip.MustParsePrefix(fmt.Sprintf("10.%d.0.%d/24", j, i))
		}
		h.NICs[0].LinkGbit = 1
	}
	r.Hosts[4].NICs[1].Address = r.Hosts[3].NICs[1].Address
	r.Hosts[0].NICs = append(r.Hosts[0].NICs, &NIC{Transport: "tcp", Name: "tunnel"})
	r.simulate(onPairs("a", everywhere, halved), onPairs("c", everywhere, halved))
	wantFindings(t, r, false, "broken tcp b on h3", "broken tcp b on h4", "slow tcp c as a whole")
}

func TestADeadNICOrRailCostsFewTimeouts(t *testing.T) {
	r := generated(32).simulate(onNIC(9, "a", broken), onPairs("b", everywhere, broken))
	for i, most := range []int{enoughFailures + 1, enoughFailures * 16, 0} {
		if failed := filter(r.Rails[i].Tests, func(t *Test) bool { return t.Error != "" }); len(failed) > most {
			t.Errorf("%s has failed %d tests", r.Rails[i].Name, len(failed))
		}
	}
}

func TestOnlyWhatStaysSlowIsFound(t *testing.T) {
	r := generated(4).simulate(onNIC(0, "a", halved), onNIC(1, "b", halved), onNIC(2, "c", halved))
	for _, pairs := range rounds(4) {
		for _, again := range slices.Concat(secondTrials(r.Rails, pairs)...) {
			again.record(map[string]Figures{"rdma a": {Write: 1, Read: 48, Latency: 4}, "rdma b": again.again.Figures, "rdma c": {Error: "no answer"}}[again.rail.Name])
		}
	}
	r.Findings = nil
	r.diagnose()
	wantFindings(t, r, false, "broken rdma c on h2", "slow rdma b on h1")
}

func TestRoundsHaveEveryPairOnceAndNoHostTwice(t *testing.T) {
	for _, hosts := range []int{1, 2, 3, 4, 7, 64} {
		met := make(map[pair]bool)
		for _, pairs := range rounds(hosts) {
			busy := make(map[int]bool)
			for _, p := range pairs {
				low, high := slices.Min(p[:]), slices.Max(p[:])
				if met[pair{low, high}] || busy[low] || busy[high] || low == high || high >= hosts {
					t.Fatalf("%d hosts: %v in %v", hosts, p, pairs)
				}
				met[pair{low, high}], busy[low], busy[high] = true, true, true
			}
		}
		if len(met) != hosts*(hosts-1)/2 || len(rounds(hosts)) > hosts {
			t.Errorf("%d hosts: %d pairs in %d rounds", hosts, len(met), len(rounds(hosts)))
		}
	}
}

func TestRailsAreMatchedByNameAndSubnet(t *testing.T) {
	for want, hosts := range map[string][]string{
		"a b; a b":      {"a=10.0.0.1/31 b=10.0.1.1/31", "a=10.0.2.1/31 b=10.0.3.1/31"},                                // routed
		"a b; b a":      {"a=10.0.0.1/24 b=10.0.0.2/24", "b=10.0.0.3/24 a=10.0.0.4/24"},                                // one subnet
		"a b; a b; b a": {"a=10.0.0.1/24 b=10.1.0.1/24", "a=10.0.0.2/24 b=10.1.0.2/24", "a=10.1.0.3/24 b=10.0.0.3/24"}, // swapped
		"a; a":          {"a=10.0.0.1/24", "b=10.0.0.2/24"},
		"a ; a ":        {"a=10.0.0.1/24 docker0=172.17.0.1/16", "a=10.0.0.2/24 docker0=172.17.0.1/16"},
	} {
		var all []*Host
		for _, nics := range hosts {
			h := new(Host)
			for nic := range strings.FieldsSeq(nics) {
				name, address, _ := strings.Cut(nic, "=")
				h.NICs = append(h.NICs, &NIC{Transport: "tcp", Name: name, Address: netip.MustParsePrefix(address)})
			}
			all = append(all, h)
		}
		matchRails(all, nil)
		var got []string
		for _, h := range all {
			var rails []string
			for _, n := range h.NICs {
				rails = append(rails, strings.TrimPrefix(n.Rail, "tcp "))
			}
			got = append(got, strings.Join(rails, " "))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%q: got %q, want %q", hosts, got, want)
		}
	}
}

func TestThePageMarksFaultsAndKeepsNamesAsText(t *testing.T) {
	r := generated(4)
	r.Hosts[1].Name = `"><script>alert(1)</script>`
	r.Hosts[0].Doctor.Placements = []doctor.Placement{{Memory: "GPU 0", NICs: []string{"a"}}}
	var page strings.Builder
	Check(t, r.simulate(onNIC(1, "a", broken), onNIC(2, "b", halved)).WritePage(&page))
	// Each bad NIC has a cell of the overview, and one for each bad direction of its three pairs.
	for phrase, want := range map[string]int{"<script": 0, "http:": 0, "https:": 0, "GPU 0": 1, `">✕ </td>`: 7, `">▼ 2`: 4, `">▼ 48`: 0} {
		if got := strings.Count(page.String(), phrase); got != want {
			t.Errorf("the page has %q %d times, want %d", phrase, got, want)
		}
	}
}
