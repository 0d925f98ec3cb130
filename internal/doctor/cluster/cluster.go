// Package cluster tests every rail between every pair of a job's hosts, and says which NIC, host, pair or rail is at fault.
//
// Rank 0 directs the first rank of each host. A host is in one test at a time, so no two tests share a NIC.
package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// Options says what to examine. Rails and Duration are rank 0's.
type Options struct {
	doctor.Options
	Job      star.Config
	Rails    []string      // the NICs' names, or nil for all
	Duration time.Duration // of one test
	Progress func(format string, args ...any)

	examine func(context.Context) (*doctor.Report, []localNIC, error) // for tests
}

// These bound a call that is stuck, most likely in a driver. Its rank is then given up.
const (
	surveyTimeout = 5 * time.Minute
	callTimeout   = 2 * testTimeout
)

// Run returns the report on rank 0, and nil on the others. If ctx ends, it reports what has been found so far.
func Run(ctx context.Context, options Options) (*Report, error) {
	if options.examine == nil {
		options.examine = options.examineHost
	}
	m := &member{Options: options}
	defer m.leave()
	if options.Job.Rank > 0 {
		return nil, star.Follow(ctx, options.Job, m.handlers()...)
	}
	d := &director{Options: options, report: Report{Started: time.Now().UTC().Truncate(time.Second)}}
	job, err := star.Lead(ctx, options.Job, m.handlers()...)
	if err != nil {
		return nil, err
	}
	defer job.Close()

	d.findHosts(job)
	d.Progress("Checking %s", count(len(d.report.Hosts), "host"))
	d.survey(ctx)
	d.report.Rails = matchRails(d.report.Hosts, d.Rails)
	all := rounds(len(d.report.Hosts))
	for i, pairs := range all {
		if d.runRound(ctx, firstTrials(d.report.Rails, pairs)) {
			d.Progress("Round %d of %d is done", i+1, len(all))
		}
	}
	judge(d.report.Rails)
	for i, pairs := range all {
		if d.runRound(ctx, secondTrials(d.report.Rails, pairs)) {
			d.Progress("What seemed slow in round %d has been tested again", i+1)
		}
	}
	d.noteLosses(ctx, job)
	d.noteUnknownRails()
	d.report.diagnose()
	d.report.Seconds = time.Since(d.report.Started).Seconds()
	return &d.report, nil
}

// A director is rank 0's state.
type director struct {
	Options
	ranks [][]*star.Rank // by host

	mu     sync.Mutex // while several hosts are being called
	report Report
}

func (d *director) findHosts(job *star.Job) {
	indices, uses := make(map[string]int), make(map[string]int)
	for _, r := range job.Ranks {
		if r.Host.ID == "" {
			continue
		}
		index, known := indices[r.Host.ID]
		if !known {
			index, indices[r.Host.ID] = len(d.ranks), len(d.ranks)
			d.ranks, d.report.Hosts = append(d.ranks, nil), append(d.report.Hosts, &Host{Name: d.Clean(r.Host.Name)})
			uses[d.Clean(r.Host.Name)]++
		}
		h := d.report.Hosts[index]
		d.ranks[index], h.Ranks = append(d.ranks[index], r), append(h.Ranks, r.Number)
	}
	for _, h := range d.report.Hosts {
		if uses[h.Name] > 1 {
			h.Name = fmt.Sprintf("%s#%d", h.Name, h.Ranks[0])
		}
	}
}

// call asks a host's first rank, and gives that up if it does not answer in time.
func call[A, R any](ctx context.Context, d *director, host int, limit time.Duration, method star.Method[A, R], argument A) (R, error) {
	rank := d.ranks[host][0]
	defer time.AfterFunc(limit, func() { rank.Drop(fmt.Errorf("it has not answered %q in %v", string(method), limit)) }).Stop()
	return method.Call(ctx, rank, argument)
}

func (d *director) isLost(host int) bool { return d.ranks[host][0].Err() != nil }

func (d *director) survey(ctx context.Context) {
	var asking sync.WaitGroup
	for index, h := range d.report.Hosts {
		asking.Go(func() {
			found, err := call(ctx, d, index, surveyTimeout, survey, star.None{})
			h.Cores, h.NICs, h.Doctor = found.Cores, found.NICs, found.Doctor
			for _, n := range h.NICs {
				n.Name = d.Clean(n.Name)
			}
			if err != nil && ctx.Err() == nil && !d.isLost(index) {
				d.note(Finding{Status: doctor.Failed, Problem: OwnCheck, Where: h.Name, Hosts: []string{h.Name}, Detail: err.Error()})
			}
		})
	}
	asking.Wait()
}

// runRound tests the pairs at once, and each pair's rails in turn. It reports whether it has done any, and finished.
func (d *director) runRound(ctx context.Context, pairs [][]trial) bool {
	var testing sync.WaitGroup
	for _, trials := range pairs {
		testing.Go(func() {
			for _, t := range trials {
				d.try(ctx, t)
			}
		})
	}
	testing.Wait()
	return ctx.Err() == nil && len(slices.Concat(pairs...)) > 0
}

// try records nothing if a rank is lost meanwhile, since the rail is not to blame.
func (d *director) try(ctx context.Context, t trial) {
	nics := [2]*NIC{t.rail.nics[t.hosts[0]], t.rail.nics[t.hosts[1]]}
	spoiled := func() bool { return ctx.Err() != nil || d.isLost(t.hosts[0]) || d.isLost(t.hosts[1]) }
	if nics[0].Error != "" || nics[1].Error != "" || spoiled() {
		return
	}
	var tickets [2]string
	var failures [2]error
	onBoth(func(i int) {
		tickets[i], failures[i] = call(ctx, d, t.hosts[i], callTimeout, open, slices.Index(d.report.Hosts[t.hosts[i]].NICs, nics[i]))
	})
	var figures Figures
	opened := failures[0] == nil && failures[1] == nil
	if opened {
		var err error
		figures, err = call(ctx, d, t.hosts[0], d.Duration+callTimeout, measure, order{tickets[1], nics[1].Address.Addr(), d.Duration})
		figures.Error, figures.Fallback = d.textOf(err), d.oneLine(figures.Fallback)
	}
	onBoth(func(i int) { _, _ = call(ctx, d, t.hosts[i], callTimeout, shutDown, star.None{}) })

	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case spoiled():
	case opened:
		t.record(figures)
	default:
		nics[0].Error, nics[1].Error = d.textOf(failures[0]), d.textOf(failures[1])
	}
}

func onBoth(do func(end int)) {
	var both sync.WaitGroup
	both.Go(func() { do(0) })
	do(1)
	both.Wait()
}
