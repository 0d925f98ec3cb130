// Package doctor finds out what works on this host by trying it, through the code that transfers use.
package doctor

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/base/pci"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// checkTimeout bounds a check that none of the library's own limits ends, such
// as one of a very slow peer.
const checkTimeout = 40 * time.Second

type check struct {
	name       string
	try        func(*checker, context.Context) Result
	needsLinux bool
}

// checks run in this order, one at a time, so that none disturbs another.
var checks = []check{
	{name: settings.Shm, try: (*checker).sharedMemory, needsLinux: true},
	{name: settings.TCP, try: (*checker).tcp},
	{name: settings.RDMA, try: (*checker).rdma},
	{name: settings.Fabric, try: (*checker).fabric},
	{name: settings.UCX, try: (*checker).ucx, needsLinux: true},
	{name: "cuda", try: (*checker).cuda, needsLinux: true},
	{name: "topology", try: (*checker).topology, needsLinux: true},
	{name: "pcie", try: (*checker).pcie, needsLinux: true},
	{name: "ports", try: (*checker).ports, needsLinux: true},
	{name: "gpudirect", try: (*checker).gpuDirect, needsLinux: true},
	{name: "io_uring", try: (*checker).ioUring, needsLinux: true},
	{name: "direct_io", try: (*checker).directIO, needsLinux: true},
	{name: "huge_pages", try: (*checker).hugePages, needsLinux: true},
	{name: "locked_memory", try: (*checker).lockedMemory},
	{name: "descriptors", try: (*checker).descriptors},
	{name: "etcd", try: (*checker).etcd},
	{name: "peer", try: (*checker).peer},
}

// Options says what to examine.
type Options struct {
	Settings *settings.Settings
	Dir      string            // for files; the default is the current directory, or else the temporary one
	Peer     location.Location // optional
	Log      io.Writer
	Clean    func(string) string // makes the report's text fit to print, since peers supply some of it
}

// A checker makes the checks once.
type checker struct {
	Options
	hardware
	report    Report
	directory *etcd.Directory // once that check has opened it
}

// Run makes every check. Its error is for options that are wrong, or a context that has ended.
func Run(ctx context.Context, options Options) (_ *Report, err error) {
	e := &checker{Options: options, hardware: hardware{sysfs: pci.System}, report: Report{OK: true}}
	e.Dir, err = chooseDir(e.Dir)
	if err != nil {
		return nil, fmt.Errorf("--dir: %w", err)
	}
	defer e.closeDirectory()
	for _, c := range checks {
		result := e.run(ctx, c)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		result.Name, result.Detail, result.Remedy = c.name, e.oneLine(result.Detail), e.oneLine(result.Remedy)
		e.report.Checks = append(e.report.Checks, result)
		e.report.OK = e.report.OK && result.Status != Failed
	}
	return &e.report, nil
}

func (ch *checker) run(ctx context.Context, c check) Result {
	if c.needsLinux && runtime.GOOS != "linux" {
		return skipped("it needs Linux")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	result := c.try(ch, ctx)
	if result.Status != Works && slices.Contains(ch.Settings.TransportNames(), c.name) {
		result.Status = Failed // it was asked for
	}
	return result
}

func (ch *checker) oneLine(text string) string { return ch.Clean(strings.ReplaceAll(text, "\n", "; ")) }

// A Report is what was found. Scripts depend on its JSON names, which may be added to but not changed.
type Report struct {
	OK     bool     `json:"ok"` // no check has failed
	Checks []Result `json:"checks"`
	Peer   *Peer    `json:"peer"` // nil unless one was reached
	// Placements are the NICs that each GPU and NUMA node would use.
	Placements []Placement `json:"placements,omitempty"`
}

// A Status is the outcome of a check.
type Status string

// The statuses.
const (
	Works   Status = "ok"
	Warning Status = "warning" // Ferry works without it
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// A Result is that of one check.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // what was done, or why it could not be
	Remedy string `json:"remedy"`
}

// A Peer is the path to one. The figures are zero if they could not be measured.
type Peer struct {
	Name      string  `json:"name"`
	Path      string  `json:"path"`
	Encrypted bool    `json:"encrypted"`
	Fallback  string  `json:"fallback"`
	Latency   float64 `json:"latency_p50_us"`
	Speed     float64 `json:"gbps"`
	ReadSize  int64   `json:"read_size"`
}

func works(format string, args ...any) Result {
	return Result{Status: Works, Detail: fmt.Sprintf(format, args...)}
}

func warning(cause error, remedy string) Result {
	return Result{Status: Warning, Detail: cause.Error(), Remedy: remedy}
}

func failed(cause error, remedy string) Result {
	return Result{Status: Failed, Detail: cause.Error(), Remedy: remedy}
}

func skipped(why string) Result { return Result{Status: Skipped, Detail: why} }

// absent is for hardware that a host need not have.
func absent(cause error, remedy string) Result {
	return Result{Status: Skipped, Detail: cause.Error(), Remedy: remedy}
}
