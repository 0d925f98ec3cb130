package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// A session is one process's part in a whole sweep. Rank 0's gives the orders, and obeys them too.
type session struct {
	node
	far      FarSide
	team     *team.Team
	editions edition
	seeds    uint64
	// progress is told of each round before it is prepared. Round 0 is the warm-up.
	progress func(round int)
}

// Run measures the sweep against the far side. Of several processes, only rank 0 reports.
func Run(ctx context.Context, config Config, far FarSide, report *Reporter) error {
	err := withSession(ctx, config, far, func(ctx context.Context, s *session, fallback string) error {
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
	if left := new(leftBehind); ctx.Err() != nil && errors.As(err, left) {
		report.Notice("Not cleaned up: %v", left)
	}
	return err
}

// A sweep is what rank 0 does once all are connected. It is told why they are not on the preferred path, if so.
type sweep func(ctx context.Context, s *session, fallback string) error

func withSession(ctx context.Context, config Config, far FarSide, lead sweep) (err error) {
	memory, err := PhysicalMemory()
	if err != nil {
		return fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	s := &session{node: node{config: &config}, far: far, seeds: config.Seed, progress: func(int) {}}
	if err := config.settle(memory); err != nil {
		return err
	}
	s.profile, err = far.profile(&config)
	if err != nil {
		return err
	}
	if err := config.sizePools(memory, s.profile.scatterPool); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(), far.close(ctx)) }()
	s.team, err = far.gather(ctx, &config)
	if err != nil {
		return err
	}
	return s.team.Leave(s.takePart(s.team.Context(), memory, lead))
}

func (s *session) takePart(ctx context.Context, memory int64, lead sweep) error {
	if err := s.open(s.team.Rank, memory); err != nil {
		return err
	}
	if s.team.Rank < s.config.initiators() {
		s.role = newInitiator(&s.node, s.far)
	} else {
		s.role = &target{node: &s.node, far: s.far}
	}
	if s.team.Rank > 0 {
		return s.follow(ctx)
	}
	introductions, err := s.askAll(ctx, order{Verb: introduce})
	if err != nil {
		return err
	}
	connection := order{Verb: connect}
	for _, a := range introductions {
		connection.Tickets = append(connection.Tickets, a.Ticket)
	}
	answers, err := s.ask(ctx, s.config.initiators(), connection)
	if err != nil {
		return err
	}
	return lead(ctx, s, firstFallback(answers))
}

// follow ends with the team's context.
func (s *session) follow(ctx context.Context) error {
	for {
		var o order
		if err := s.team.Receive(0, &o); err != nil {
			return err
		}
		a, err := s.obey(ctx, o)
		if err == nil {
			err = s.team.Send(0, a)
		}
		if err == nil && a.then != nil {
			err = a.then()
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) askAll(ctx context.Context, o order) ([]answer, error) {
	return s.ask(ctx, s.team.Size, o)
}

// ask has the first so many ranks carry out an order at the same time, and returns their answers.
func (s *session) ask(ctx context.Context, ranks int, o order) (answers []answer, err error) {
	answers = make([]answer, ranks)
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = s.team.Send(rank, o)
	}
	if err == nil {
		answers[0], err = s.obey(ctx, o)
	}
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = s.team.Receive(rank, &answers[rank])
	}
	return answers, err
}

func firstFallback(answers []answer) string {
	for _, a := range answers {
		if a.Fallback != "" {
			return a.Fallback
		}
	}
	return ""
}
