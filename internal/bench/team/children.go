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
	startTimeout = time.Minute      // to start
	exitTimeout  = 10 * time.Second // once the run is over
)

// A Startup is what each of the [Children] finds on its standard input.
type Startup[T any] struct {
	Settings T
	Ticket   string
}

// ReadStartup is the first thing that a child calls.
func ReadStartup[T any](input io.Reader) (given Startup[T], _ error) {
	if err := json.NewDecoder(input).Decode(&given); err != nil {
		return given, fmt.Errorf("reading the parent's settings: %w", err)
	}
	return given, nil
}

// Join joins the parent's team.
func (i Startup[T]) Join(ctx context.Context, c Config) (*Team, error) {
	c.Timeout = startTimeout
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
	config.Timeout = startTimeout
	team, err := Lead(ctx, config, func(ticket string) error {
		text, err := json.Marshal(Startup[any]{settings, ticket})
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
		defer time.AfterFunc(exitTimeout, c.kill).Stop()
		c.running.Wait()
		c.abort(nil)
	}
}
