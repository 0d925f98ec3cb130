package bench

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/ferry-xfer/ferry"
)

// A session is the initiator's side of a whole sweep.
type session struct {
	*node
	config     *Config
	target     *target
	peer       *ferry.Peer
	remotePool *ferry.Region
	secondPool *ferry.Region // for the plain copy
	tinyCopy   request
	editions   edition
	seeds      uint64

	// prepare is the agent's Prepare. Tests wrap it to break a copy.
	prepare func(dst, src ferry.List) (prepared, error)
}

type prepared interface {
	request
	Close() error
}

// Run measures the sweep against a target process, which it starts with command and stops again. The
// command must call ServeTarget.
func Run(ctx context.Context, config Config, command *exec.Cmd, report Reporter) error {
	return withSession(ctx, config, command, func(s *session) error {
		if err := report.begin(s.config, s.peer.Fallback()); err != nil {
			return err
		}
		for sh := range s.config.shapes() {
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
}

func withSession(ctx context.Context, config Config, command *exec.Cmd, use func(*session) error) (err error) {
	memory, err := physicalMemory()
	if err != nil {
		return fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	if err := config.settle(memory); err != nil {
		return err
	}
	s := &session{config: &config}
	var files inheritance
	if s.target, files, err = startTarget(command, s.config); err != nil {
		return err
	}
	s.node, err = newNode("initiator", s.config, files)
	files.close()
	if err != nil {
		return errors.Join(err, s.target.stop())
	}
	defer func() { err = errors.Join(err, s.close(), s.target.stop()) }()
	defer context.AfterFunc(ctx, func() { _ = s.socket.Close() })()

	if err := s.connect(ctx); err != nil {
		return err
	}
	return use(s)
}

func (s *session) connect(ctx context.Context) error {
	greeting, err := s.target.receive()
	if err != nil {
		return err
	}
	if s.peer, err = s.agent.Connect(ctx, greeting.Ticket); err != nil {
		return err
	}
	if s.remotePool, err = s.peer.Open(ctx, poolShare); err != nil {
		return err
	}
	theirWord, err := s.peer.Open(ctx, leadInShare)
	if err != nil {
		return err
	}
	myWord, err := s.agent.Register(make([]byte, theirWord.Size()))
	if err != nil {
		return err
	}
	s.prepare = func(dst, src ferry.List) (prepared, error) { return s.agent.Prepare(dst, src) }
	s.tinyCopy, err = s.prepare(theirWord.All(), myWord.All())
	return err
}

// leadIn wakes both processes, which have been parked while the round was prepared. Otherwise a short
// round would mostly measure that. It touches neither pool.
func (s *session) leadIn(ctx context.Context) error {
	for start := time.Now(); time.Since(start) < 3*time.Millisecond; {
		if err := errors.Join(s.tinyCopy.Start(ctx, ferry.CopyOptions{}), s.tinyCopy.Wait()); err != nil {
			return err
		}
	}
	return nil
}

// at has the process that holds one side of the copies carry out an order.
func (s *session) at(end side, o order) error {
	if !s.config.initiatorHolds(end) {
		return s.target.order(o)
	}
	_, err := s.obey(o)
	return err
}
