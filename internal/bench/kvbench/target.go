package kvbench

import (
	"context"
	"io"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// The ranks of the two processes in their team.
const initiator, target = 0, 1

var twoProcesses = team.Config{Size: 2}

// ServeTarget is the main function of the second process. It returns only the
// errors that it cannot send to its parent.
func ServeTarget(ctx context.Context, input io.Reader) error {
	given, err := team.ReadStartup[setup](input)
	if err != nil {
		return err
	}
	team, err := given.Join(ctx, twoProcesses)
	if err != nil {
		return err
	}
	r, err := newRank(given.Settings)
	if err == nil {
		defer r.agent.Close()
		err = r.serve(team, given.Settings)
	}
	_ = team.Leave(err) // the parent reports it
	return nil
}

// serve shares each region under its name, and then verifies the spans that it is sent, until the run ends.
func (r *rank) serve(team *team.Team, given setup) error {
	access := [...]ferry.Access{prefill: ferry.Read, decode: ferry.Write}[r.role]
	for _, p := range r.pools {
		for i, region := range r.regions[p.Number] {
			if _, err := r.agent.Share(region.All(), ferry.ShareOptions{Name: p.shareName(i), Access: access, Mappable: given.Memory == "mapped"}); err != nil {
				return err
			}
		}
	}
	if err := team.Send(initiator, r.agent.Ticket()); err != nil {
		return err
	}
	for {
		var pages []span
		if err := team.Receive(initiator, &pages); err != nil {
			return err
		}
		if err := r.verify(pages); err != nil {
			return err
		}
		if err := team.Send(initiator, pages); err != nil {
			return err
		}
	}
}
