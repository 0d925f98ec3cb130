package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// A child is the parent's handle on one run of a worker.
type child struct {
	role       role
	index, run int
	process    *fault.Process
	cmd        *exec.Cmd
	orders     io.Writer
	complaints bytes.Buffer
	proxies    []*fault.Proxy // in front of its agents that use TCP

	killed, dismissed atomic.Bool
	ready, gone       chan struct{}
	results           map[task]chan result
}

func (c *child) name() string { return fmt.Sprintf("%s worker %d.%d", c.role, c.index, c.run) }

// start returns once a worker of the mesh is listening and the others have been told, or the soak has failed.
func (s *soak) start(role role, index, run int) {
	c := &child{role: role, index: index, run: run, ready: make(chan struct{}), gone: make(chan struct{})}
	c.results = map[task]chan result{lendOnce: make(chan result, 1), probeVictim: make(chan result, 1)}
	reports, err := s.launch(c)
	if err != nil {
		s.fail(fmt.Errorf("starting %s: %w", c.name(), err))
		return
	}
	s.announce(func(*order) { s.children[index] = c })
	s.running.Go(func() { s.follow(c, reports) })
	if role == inMesh {
		select {
		case <-c.ready:
		case <-c.gone:
		}
	}
}

func (s *soak) launch(c *child) (reports io.Reader, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c.cmd = exec.CommandContext(s.ctx, self)
	c.cmd.Env = append(os.Environ(), workerVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if c.role == plainWires {
		c.cmd.Env = append(c.cmd.Env, "GOMAXPROCS=1")
	}
	c.cmd.Stderr, c.cmd.SysProcAttr = &c.complaints, tiedToParent()
	c.orders, err = c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	reports, err = c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.process, err = fault.Start(c.cmd)
	return reports, err
}

// follow takes a worker's reports until it has gone, and then judges how it went.
func (s *soak) follow(c *child, reports io.Reader) {
	defer close(c.gone)
	for decoder := json.NewDecoder(reports); ; {
		var r report
		if decoder.Decode(&r) != nil {
			break
		}
		for what, n := range r.Counts {
			s.add(what, n)
		}
		if r.Doors != nil {
			s.admit(c, r.Doors)
		}
		if r.Task != "" {
			c.results[r.Task] <- r.Result
		}
	}
	exit := c.cmd.Wait()
	if err := c.judge(exit); err != nil {
		s.fail(err)
	}
	for _, proxy := range c.proxies {
		proxy.Close()
	}
}

// admit puts proxies in front of a new worker, and hands its tickets round.
func (s *soak) admit(c *child, doors map[link]door) {
	defer close(c.ready)
	tickets := map[link]string{}
	for _, l := range links() {
		tickets[l] = doors[l].Ticket
		if l == overShm {
			continue
		}
		proxy, err := fault.NewProxy(doors[l].Addr)
		if err != nil {
			s.fail(err)
			return
		}
		c.proxies, tickets[l] = append(c.proxies, proxy), proxy.Reroute(doors[l].Ticket)
	}
	s.announce(func(o *order) { o.Tickets[c.index] = tickets })
}

func (c *child) judge(exit error) error {
	var failure *exec.ExitError
	bySIGKILL := errors.As(exit, &failure) && failure.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	switch {
	case c.complaints.Len() > 0: // even if it was killed while it complained
		return fmt.Errorf("%s: %s", c.name(), bytes.TrimSpace(c.complaints.Bytes()))
	case bySIGKILL && c.killed.Load(), exit == nil && c.dismissed.Load():
		return nil
	}
	return fmt.Errorf("%s ended by itself: %v", c.name(), c.cmd.ProcessState)
}

// tell fails only if the process has gone, which follow deals with.
func (c *child) tell(o order) {
	o.Name, o.Role, o.Index = c.name(), c.role, c.index
	if o.Task == stop {
		c.dismissed.Store(true)
	}
	_ = json.NewEncoder(c.orders).Encode(o)
}
