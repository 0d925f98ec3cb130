package copybench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// A runner is one process's part in a whole sweep. Rank 0's sends the commands,
// and handles them too.
type runner struct {
	node
	backend Backend
	team    *team.Team
	pattern bench.Pattern
	seeds   uint64
	// progress is told of each round before it is prepared. Round 0 is the warm-up.
	progress func(round int)
}

// Run measures the sweep against the back end. Of several processes, only rank
// 0 reports.
func Run(ctx context.Context, config Config, backend Backend, report *Reporter) error {
	err := withRunner(ctx, config, backend, func(ctx context.Context, s *runner, fallback string) error {
		defer report.Status("")
		report.Fallback(fallback)
		if err := report.begin(s.config, s.profile); err != nil {
			return err
		}
		shapes := slices.Collect(s.config.shapes())
		for i, sh := range shapes {
			s.progress = func(round int) { report.progress(i, len(shapes), sh, round) }
			row, err := s.measureRow(ctx, sh)
			if err != nil {
				return fmt.Errorf("%d blocks of %d bytes: %w", sh.Batch, sh.Block, err)
			}
			if err := report.row(row); err != nil {
				return err
			}
		}
		return nil
	})
	if left := new(cleanupError); ctx.Err() != nil && errors.As(err, left) {
		report.Notice("Not cleaned up: %v", left)
	}
	return err
}

// A sweep is what rank 0 does once all are connected. It is told why they are not on the preferred path, if so.
type sweep func(ctx context.Context, s *runner, fallback string) error

func withRunner(ctx context.Context, config Config, backend Backend, lead sweep) (err error) {
	memory, err := bench.PhysicalMemory()
	if err != nil {
		return fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	s := &runner{node: node{config: &config}, backend: backend, seeds: config.Seed, progress: func(int) {}}
	if err := config.validate(memory); err != nil {
		return err
	}
	s.profile, err = backend.profile(&config)
	if err != nil {
		return err
	}
	if err := config.sizePools(memory, s.profile.scatterPool); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(), backend.close(ctx)) }()
	s.team, err = backend.startTeam(ctx, &config)
	if err != nil {
		return err
	}
	return s.team.Leave(s.takePart(s.team.Context(), memory, lead))
}

func (rn *runner) takePart(ctx context.Context, memory int64, lead sweep) error {
	if err := rn.open(rn.team.Rank, memory); err != nil {
		return err
	}
	if rn.team.Rank < rn.config.initiators() {
		rn.role = newInitiator(&rn.node, rn.backend)
	} else {
		rn.role = &target{node: &rn.node, backend: rn.backend}
	}
	if rn.team.Rank > 0 {
		return rn.follow(ctx)
	}
	tickets, err := rn.askAll(ctx, command{Kind: getTicket})
	if err != nil {
		return err
	}
	connection := command{Kind: connect}
	for _, a := range tickets {
		connection.Tickets = append(connection.Tickets, a.Ticket)
	}
	replies, err := rn.ask(ctx, rn.config.initiators(), connection)
	if err != nil {
		return err
	}
	return lead(ctx, rn, firstFallback(replies))
}

// follow ends with the team's context.
func (rn *runner) follow(ctx context.Context) error {
	for {
		var cmd command
		if err := rn.team.Receive(0, &cmd); err != nil {
			return err
		}
		a, err := rn.handle(ctx, cmd)
		if err == nil {
			err = rn.team.Send(0, a)
		}
		if err == nil && a.then != nil {
			err = a.then()
		}
		if err != nil {
			return err
		}
	}
}

func (rn *runner) askAll(ctx context.Context, cmd command) ([]reply, error) {
	return rn.ask(ctx, rn.team.Size, cmd)
}

// ask has the first so many ranks handle a command at the same time, and
// returns their replies.
func (rn *runner) ask(ctx context.Context, ranks int, cmd command) (replies []reply, err error) {
	replies = make([]reply, ranks)
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = rn.team.Send(rank, cmd)
	}
	if err == nil {
		replies[0], err = rn.handle(ctx, cmd)
	}
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = rn.team.Receive(rank, &replies[rank])
	}
	return replies, err
}

func firstFallback(replies []reply) string {
	for _, a := range replies {
		if a.Fallback != "" {
			return a.Fallback
		}
	}
	return ""
}
