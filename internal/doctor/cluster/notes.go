package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// note adds a finding about the run itself.
func (d *director) note(f Finding) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f.Where, f.Detail = d.oneLine(f.Where), d.oneLine(f.Detail)
	d.report.Findings = append(d.report.Findings, f)
}

func (d *director) noteLosses(ctx context.Context, job *star.Job) {
	const lookAtIt = "See the launcher's output for that rank, and the host's kernel log."
	if job.Absent != nil {
		d.note(Finding{
			Status: doctor.Failed, Problem: Lost, Where: "the job", Detail: job.Absent.Error(),
			Remedy: "Every rank must reach rank 0, and have the same secret. If they are only slow to start, raise --timeout.",
		})
	}
	for _, r := range job.Ranks {
		if r.Host.ID == "" && r.Err() != nil {
			d.note(Finding{Status: doctor.Failed, Problem: Lost, Where: "the job", Detail: r.Err().Error(), Remedy: lookAtIt})
		}
	}
	for host, ranks := range d.ranks {
		if i := slices.IndexFunc(ranks, func(r *star.Rank) bool { return r.Err() != nil }); i >= 0 {
			name := d.report.Hosts[host].Name
			d.note(Finding{Status: doctor.Failed, Problem: Lost, Where: name, Hosts: []string{name}, Detail: ranks[i].Err().Error(), Remedy: lookAtIt})
		}
	}
	if cause := context.Cause(ctx); cause != nil {
		d.note(Finding{Status: doctor.Failed, Problem: Untested, Where: "the job", Detail: "it was stopped before the end: " + cause.Error()})
	}
}

func (d *director) noteUnknownRails() {
	for _, name := range d.Rails {
		if !slices.ContainsFunc(d.report.Rails, func(r *Rail) bool { return r.Name == r.transport+" "+name }) {
			d.note(Finding{
				Status: doctor.Failed, Problem: Untested, Where: name, Detail: "--rails names it, and no host has a working NIC of that name",
				Remedy: "The report lists each host's NICs.",
			})
		}
	}
}

func (d *director) oneLine(text string) string { return d.Clean(strings.ReplaceAll(text, "\n", "; ")) }

func (d *director) textOf(err error) string {
	if err == nil {
		return ""
	}
	return d.oneLine(err.Error())
}
