package team

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	childrenMayTake = time.Minute      // to start
	childMayLinger  = 10 * time.Second // once the run is over
)

// An Invitation is what each of the [Children] finds on its standard input.
type Invitation[T any] struct {
	Settings T
	Ticket   string
}

// ReadInvitation is the first thing that a child does.
func ReadInvitation[T any](input io.Reader) (given Invitation[T], _ error) {
	if err := json.NewDecoder(input).Decode(&given); err != nil {
		return given, fmt.Errorf("reading the parent's settings: %w", err)
	}
	return given, nil
}

// Accept joins the parent's team.
func (i Invitation[T]) Accept(ctx context.Context, c Config) (*Team, error) {
	c.Timeout = childrenMayTake
	return Follow(ctx, c, i.Ticket)
}

// Children are the rest of a team, as processes that rank 0 starts on its own host.
type Children struct {
	processes []*os.Process
	running   sync.WaitGroup
	abort     context.CancelCauseFunc // the run
}

// Lead starts them, and makes this process rank 0. The run ends if one fails. Call Stop even if Lead fails.
func (c *Children) Lead(ctx context.Context, config Config, settings any, newCommand func() *exec.Cmd) (*Team, error) {
	ctx, c.abort = context.WithCancelCause(ctx)
	config.Timeout = childrenMayTake
	team, err := Lead(ctx, config, func(ticket string) error {
		text, err := json.Marshal(Invitation[any]{settings, ticket})
		for started := 1; started < config.Size && err == nil; started++ {
			command := newCommand()
			command.Stdin = bytes.NewReader(text)
			err = c.start(command)
		}
		return err
	})
	if err != nil {
		c.kill() // some have yet to join, and would only complain
	}
	return team, err
}

func (c *Children) start(command *exec.Cmd) error {
	if err := command.Start(); err != nil {
		return fmt.Errorf("starting another process: %w", err)
	}
	c.processes = append(c.processes, command.Process)
	c.running.Go(func() {
		if err := command.Wait(); err != nil {
			c.abort(fmt.Errorf("another process of the run has stopped: %w", err))
		}
	})
	return nil
}

func (c *Children) kill() {
	for _, process := range c.processes {
		_ = process.Kill() // it may have ended
	}
}

// Stop waits for them, since they end with the run, and kills any that does not.
func (c *Children) Stop() {
	if c.abort != nil {
		defer time.AfterFunc(childMayLinger, c.kill).Stop()
		c.running.Wait()
		c.abort(nil)
	}
}
