package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func (r *Report) findingOf(v verdict) Finding {
	f := Finding{Status: doctor.Warning, Problem: v.problem, Detail: v.detail, Remedy: v.remedy()}
	if v.problem == Broken || v.problem == Missing {
		f.Status = doctor.Failed
	}
	for _, rail := range v.rails {
		f.Rails = append(f.Rails, rail.Name)
	}
	var sides []string
	for _, group := range v.groups {
		var names []string
		for _, host := range group {
			names = append(names, r.Hosts[host].Name)
		}
		f.Hosts, sides = append(f.Hosts, names...), append(sides, list(names))
	}
	rails := list(f.Rails)
	if len(v.rails) > 1 {
		f.Detail = "on " + f.Rails[0] + ", " + f.Detail
		if r.isEveryRail(v.rails) {
			rails = "every rail"
		}
	}
	switch v.scope {
	case wholeRail:
		f.Where = rails + " as a whole"
	case split:
		f.Where = rails + " between groups of hosts (" + strings.Join(sides, "; ") + ")"
	case oneNIC:
		f.Where = rails + " on " + sides[0]
		if n := v.rails[0].nics[v.groups[0][0]]; len(v.rails) == 1 && n != nil && n.fullName() != n.Rail {
			f.Where += ", where it is " + n.Name
		}
	case scattered:
		f.Where = rails + " between scattered pairs of hosts"
	case onePair:
		f.Where = rails + " between " + list(sides)
	}
	return f
}

func (r *Report) isEveryRail(some []*Rail) bool {
	return !slices.ContainsFunc(r.Rails, func(rail *Rail) bool { return len(rail.Tests) > 0 && !slices.Contains(some, rail) })
}

// evidence describes the middle one of a fault's tests.
func (r *Report) evidence(rail *Rail, problem Problem, tests []*Test) string {
	t := slices.SortedStableFunc(slices.Values(tests), func(a, b *Test) int { return cmp.Compare(a.speed(), b.speed()) })[len(tests)/2]
	from, to := r.Hosts[t.Hosts[0]].Name, r.Hosts[t.Hosts[1]].Name
	text := fmt.Sprintf("from %s to %s, ", from, to)
	switch problem {
	case Slow:
		text = fmt.Sprintf("%s GB/s from %s to %s and %s back, where a good pair reaches %s", figure(t.Write), from, to, figure(t.Read), figure(rail.Speed))
	case Latency:
		text += fmt.Sprintf("a read takes %s us, where a good pair's takes %s", figure(t.Latency), figure(rail.Latency))
	default:
		text += cmp.Or(t.Error, t.Detour, t.Fallback)
	}
	if len(tests) > 1 {
		text = fmt.Sprintf("%d tests show it. For example, %s", len(tests), text)
	}
	return text
}

func (v verdict) remedy() string {
	switch {
	case v.problem == Missing:
		return "Its port may be down or at a lower rate, or it may have no address, or a container may not have been given it."
	case v.problem == Untested:
		return "Give the NICs the same names on every host."
	case v.problem == Detour:
		return "The test has measured another interface. Give each interface a subnet of its own, or a route."
	case v.problem == Copied:
		return "The bytes cross by RDMA, but the CPU copies them. See the host's locked_memory and " + v.rails[0].transport + " checks."
	case v.scope == split:
		return "Look at the links between those groups' switches."
	case v.scope == scattered:
		return "The report shows which. Look for other work on the hosts, and for a bad or busy link between switches."
	case v.scope == onePair:
		return "Look at the routes and switches between them, and at both NICs."
	case v.scope == oneNIC && len(v.rails) > 1:
		return "Look at what those NICs share: the host's load, firewall, drivers and PCIe switches."
	case v.scope == oneNIC:
		return "Look at that NIC's cable, switch port, MTU and PCIe link."
	case v.problem == Slow && v.rails[0].transport == settings.TCP:
		return "Look at its switches and MTU, and see that the ranks are not bound to one core."
	case v.problem == Slow:
		return "Look at its switches, MTU and flow control, and at its NICs' PCIe links."
	}
	return "Look at its switches, MTU and firewalls. If it is not meant to join these hosts, leave it out of --rails."
}

func (r *Report) hostList(names []string) string {
	if len(names) == len(r.Hosts) && len(names) > 1 {
		return "every host"
	}
	return list(names)
}

// list names the first few.
func list(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	} else if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// figure has three significant digits, and no exponent.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// Summary is the outcome in a sentence.
func (r *Report) Summary() string {
	tests, failures := 0, len(filter(r.Findings, func(f Finding) bool { return f.Status == doctor.Failed }))
	for _, rail := range r.Rails {
		tests += len(rail.Tests)
	}
	return fmt.Sprintf("%s, %s and %s: %s and %s", count(len(r.Hosts), "host"), count(len(r.testedRails()), "rail"), count(tests, "test"),
		count(failures, "failure"), count(len(r.Findings)-failures, "warning"))
}

func (r *Report) testedRails() []*Rail {
	return filter(r.Rails, func(rail *Rail) bool { return len(rail.Tests) > 0 })
}

// Lines returns the report for a terminal: the rails, the findings and the summary.
func (r *Report) Lines() (lines []string) {
	if rails := r.testedRails(); len(rails) > 0 {
		const layout = "%-24s %6v %6v %7v %9s %13s"
		lines = append(lines, fmt.Sprintf(layout, "Rail", "Hosts", "Pairs", "Sound", "GB/s", "Latency (us)"))
		for _, rail := range rails {
			sound := filter(rail.Tests, func(t *Test) bool { return t.Problem == "" })
			line := fmt.Sprintf(layout, rail.Name, len(rail.nics), len(rail.Tests), len(sound), figure(rail.Speed), figure(rail.Latency))
			if rail.isEncrypted() {
				line += "  encrypted"
			}
			lines = append(lines, line)
		}
		lines = append(lines, "")
	}
	for _, f := range r.Findings {
		lines = append(lines, fmt.Sprintf("%-8s %s: %s", f.Label(), f.Where, f.Detail))
		if f.Remedy != "" {
			lines = append(lines, "         Remedy: "+f.Remedy)
		}
	}
	return append(lines, r.Summary())
}

func (r *Rail) isEncrypted() bool {
	return slices.ContainsFunc(r.Tests, func(t *Test) bool { return t.Encrypted })
}

// Label is the word that a finding starts with.
func (f Finding) Label() string {
	if f.Problem == OwnCheck {
		return string(f.Status)
	}
	return string(f.Problem)
}
