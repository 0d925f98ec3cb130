package engine

import (
	"bytes"
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file tells an owner of the copies that it may be waiting for in vain.

// A failure is a report that has yet to be answered.
type failure struct {
	wire.Report
	cause error
}

// reportFailure is called under the peer's lock, as a run ends with an error. Nobody waits for a read
// that has no note.
func (p *Peer) reportFailure(r *Request, notification []byte, notifies bool) {
	if p.err != nil || r.inner || (r.kind != kindWrite && (r.kind != kindRead || !notifies)) {
		return
	}
	if len(p.failures) >= p.agent.config.Limits.Events {
		p.failures[len(p.failures)-1].Omitted++
		return
	}
	_, remote := r.plan.Sides()
	p.reportsMade++
	p.failures = append(p.failures, failure{cause: r.err, Report: wire.Report{
		Serial:       p.reportsMade,
		Share:        remote.Regions()[0].ShareID,
		Notification: bytes.Clone(notification[:min(len(notification), wire.MaxReportedNotification)]),
	}})
	if len(p.failures) == 1 {
		p.agent.spawn(p.sendReports)
	}
}

// sendReports runs while there are any. The failure is often a broken link, so it tries each until it
// is answered.
func (p *Peer) sendReports() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.failures) > 0 && p.err == nil {
		next := p.failures[0]
		p.mu.Unlock()
		next.Status, next.Detail = wire.EncodeFailure(next.cause)
		_, err := p.ask(context.Background(), wire.OpReport, next.Append(nil))
		p.mu.Lock()
		if !errors.Is(err, errs.ErrPeerLost) {
			p.failures = p.failures[1:]
		}
	}
	p.failures = nil
}

func (p *Peer) receiveReport(rest []byte) error {
	report, err := wire.ParseReport(rest)
	if err != nil || report.Serial <= p.reportsSeen {
		return err
	}
	p.reportsSeen = report.Serial
	e := Event{Kind: CopyFailed, Peer: p, Err: wire.ParseFailure(report.Status, report.Detail), Notification: report.Notification}
	if s := p.agent.shareByID(report.Share); s != nil {
		e.Share = s.name
	}
	p.agent.post(e, int(report.Omitted))
	return nil
}
