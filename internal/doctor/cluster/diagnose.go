package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A verdict is a fault on one rail, or the same fault on several.
type verdict struct {
	fault
	problem Problem
	rails   []*Rail
	detail  string // for the first of them
}

// diagnose adds the findings that follow from the tests and the hosts' own checks, with failures first.
func (r *Report) diagnose() {
	judge(r.Rails)
	var merged []verdict
	for _, rail := range r.Rails {
		for _, v := range slices.Concat(r.verdictsOnNICs(rail), r.verdictsOnTests(rail)) {
			at := slices.IndexFunc(merged, func(other verdict) bool {
				return other.problem == v.problem && other.scope == v.scope && slices.EqualFunc(other.groups, v.groups, slices.Equal)
			})
			if at < 0 {
				at, merged = len(merged), append(merged, v)
			}
			if !slices.Contains(merged[at].rails, rail) {
				merged[at].rails = append(merged[at].rails, rail)
			}
		}
	}
	for _, v := range merged {
		r.Findings = append(r.Findings, r.findingOf(v))
	}
	r.Findings = append(append([]Finding{}, r.Findings...), r.ownChecks()...)
	if !slices.ContainsFunc(r.Rails, func(rail *Rail) bool { return len(rail.Tests) > 0 }) {
		r.Findings = append(r.Findings, r.nothingTested())
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(a.Status, b.Status) })
	r.OK = !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == doctor.Failed })
}

func (r *Report) nothingTested() Finding {
	if len(r.Hosts) == 1 {
		return Finding{
			Status: doctor.Warning, Problem: Untested, Where: "the network", Detail: "there is only one host, and so no pair to test",
			Remedy: "Start a rank on each host, with mpirun or srun.",
		}
	}
	return Finding{
		Status: doctor.Failed, Problem: Untested, Where: "the network", Detail: "no rail was tested between any two hosts",
		Remedy: "A rail is the NICs that have one name or one subnet. The report lists each host's.",
	}
}

// verdictsOnNICs are on those that no test was needed for. A host must have a rail if most do. For RDMA half is enough,
// since only TCP has stray interfaces, such as tunnels.
func (r *Report) verdictsOnNICs(rail *Rail) (verdicts []verdict) {
	surveyed := len(filter(r.Hosts, func(h *Host) bool { return h.Doctor != nil }))
	expected := 2*len(rail.nics) > surveyed || 2*len(rail.nics) == surveyed && rail.transport != settings.TCP
	if rail.usable() == 0 {
		return []verdict{{problem: Broken, detail: "no host can use it: " + rail.firstNIC().Error}}
	}
	for host, h := range r.Hosts {
		v := verdict{fault: fault{scope: oneNIC, groups: [][]int{{host}}}}
		leftOut := slices.IndexFunc(h.NICs, func(n *NIC) bool { return n.Rail == "" && n.fullName() == rail.Name })
		switch n := rail.nics[host]; {
		case n != nil && n.Error != "":
			v.problem, v.detail = Broken, n.Error
		case n == nil && expected && leftOut >= 0:
			v.problem, v.detail = Broken, fmt.Sprintf("another host has its address, %v, too", h.NICs[leftOut].Address.Addr())
		case n == nil && expected && h.Doctor != nil:
			v.problem, v.detail = Missing, fmt.Sprintf("it is on %d of the %d hosts, but this one does not list it", len(rail.nics), surveyed)
		case n != nil && len(rail.nics) == 1 && !expected && rail.transport != settings.TCP:
			v.problem, v.detail = Untested, "no other host has a NIC of that name, or one alone in that subnet"
		default:
			continue
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

func (r *Rail) firstNIC() *NIC {
	for host := 0; ; host++ {
		if n := r.nics[host]; n != nil {
			return n
		}
	}
}

// verdictsOnTests takes the worst problem first. A test that has it is no evidence about the lesser ones.
func (r *Report) verdictsOnTests(rail *Rail) (verdicts []verdict) {
	rest := rail.Tests
	for _, problem := range []Problem{Broken, Detour, Copied, Slow, Latency} {
		bad := filter(rest, func(t *Test) bool { return rail.problemOf(t) == problem })
		rest = filter(rest, func(t *Test) bool { return rail.problemOf(t) != problem })
		for _, f := range blame(rest, bad) {
			verdicts = append(verdicts, verdict{fault: f, problem: problem, detail: r.evidence(rail, problem, f.tests)})
		}
	}
	if rail.allCopied {
		copied := filter(rail.Tests, func(t *Test) bool { return t.Error == "" })
		verdicts = append(verdicts, verdict{problem: Copied, detail: copied[0].Fallback})
	}
	if rail.shortfall != "" {
		v := verdict{problem: Slow, detail: fmt.Sprintf("%s GB/s, where %s", figure(rail.Speed), rail.shortfall)}
		if len(rail.Tests) == 1 {
			v.fault = blame(nil, rail.Tests)[0]
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// ownChecks makes one finding of all the hosts on which a check has had the same outcome.
func (r *Report) ownChecks() (findings []Finding) {
	var results []doctor.Result
	for _, h := range r.Hosts {
		for _, result := range cmp.Or(h.Doctor, new(doctor.Report)).Checks {
			if result.Status != doctor.Failed && result.Status != doctor.Warning {
				continue
			}
			at := slices.IndexFunc(results, func(other doctor.Result) bool {
				return other.Name == result.Name && other.Status == result.Status && other.Remedy == result.Remedy
			})
			if at < 0 {
				at, results = len(results), append(results, result)
				findings = append(findings, Finding{Status: result.Status, Problem: OwnCheck, Detail: result.Detail, Remedy: result.Remedy})
			}
			f := &findings[at]
			f.Hosts = append(f.Hosts, h.Name)
			if first := results[at].Detail; result.Detail != first {
				f.Detail = "on " + f.Hosts[0] + ", " + first
			}
			f.Where = result.Name + " on " + r.hostList(f.Hosts)
		}
	}
	return findings
}
