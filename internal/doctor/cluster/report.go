package cluster

import (
	"net/netip"
	"time"

	"github.com/ferry-xfer/ferry/internal/doctor"
)

// A Report is what was found. Scripts depend on its JSON names, which may be added to but not changed.
type Report struct {
	OK       bool      `json:"ok"` // no finding has the status failed
	Version  string    `json:"version"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	Findings []Finding `json:"findings"`
	Hosts    []*Host   `json:"hosts"`
	Rails    []*Rail   `json:"rails"`
}

// A Finding is one thing that is wrong, however many tests it has spoiled.
type Finding struct {
	Status  doctor.Status `json:"status"` // failed or warning
	Problem Problem       `json:"problem"`
	Where   string        `json:"where"`
	Hosts   []string      `json:"hosts"` // none if it is the whole of the rails
	Rails   []string      `json:"rails"`
	Detail  string        `json:"detail"`
	Remedy  string        `json:"remedy"`
}

// A Problem is a kind of finding.
type Problem string

// The problems. The first five are those of a test.
const (
	Broken   Problem = "broken"
	Detour   Problem = "detour" // the route leaves by another interface
	Copied   Problem = "copied" // RDMA is not zero-copy
	Slow     Problem = "slow"
	Latency  Problem = "latency"
	Missing  Problem = "missing" // a host lacks a rail that the others have
	Lost     Problem = "lost"    // a rank never came, or has stopped answering
	OwnCheck Problem = "check"   // one of a host's own
	Untested Problem = "untested"
)

// A Host is all the ranks that share a kernel and its interfaces.
type Host struct {
	Name   string         `json:"name"`
	Ranks  []int          `json:"ranks"`
	Cores  int            `json:"cores"` // that its first rank may use
	NICs   []*NIC         `json:"nics"`
	Doctor *doctor.Report `json:"doctor"` // nil if it has not made its own checks
}

// A NIC is an RDMA port or a TCP interface.
type NIC struct {
	Transport string       `json:"transport"`
	Name      string       `json:"name"`
	Address   netip.Prefix `json:"address"`
	LinkGbit  float64      `json:"link_gbit"` // per second, or zero if it is unknown
	Rail      string       `json:"rail"`      // empty if it is left out
	Error     string       `json:"error"`     // why its own host cannot use it
}

func (n *NIC) fullName() string { return n.Transport + " " + n.Name }

// A Rail is the NICs that correspond to each other, one on each host that has one.
type Rail struct {
	Name string `json:"name"`
	// Speed and Latency are those of a good pair: the better quartile of the tests that worked.
	Speed   float64 `json:"gbps"`
	Latency float64 `json:"latency_p50_us"`
	Tests   []*Test `json:"tests"`

	transport string
	nics      map[int]*NIC // by host
	allCopied bool         // as some NICs must, so its tests are still compared with each other
	expected  float64      // Speed, unless the whole rail is slow
	shortfall string       // what it is then compared with
}

// A Test is that of one rail between two hosts.
type Test struct {
	Hosts   pair    `json:"hosts"` // the first reads and writes the second's memory
	Problem Problem `json:"problem,omitempty"`
	Figures
}

// A pair is two indices of Report.Hosts.
type pair [2]int

func (p pair) has(host int) bool { return p[0] == host || p[1] == host }

// Figures are what a test has measured, or why it could not.
type Figures struct {
	Write     float64 `json:"write_gbps"`
	Read      float64 `json:"read_gbps"`
	Latency   float64 `json:"latency_p50_us"`
	Encrypted bool    `json:"encrypted,omitempty"`
	Error     string  `json:"error,omitempty"`
	Fallback  string  `json:"fallback,omitempty"`
	Detour    string  `json:"detour,omitempty"`
}

// speed is that of the slower direction.
func (f Figures) speed() float64 { return min(f.Write, f.Read) }
