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

// A child is the parent's handle on one instance of a worker.
type child struct {
	role            role
	index, instance int
	process         *fault.Process
	cmd             *exec.Cmd
	commands        io.Writer
	stderr          bytes.Buffer
	proxies         []*fault.Proxy // in front of its agents that use TCP

	killed, stopped atomic.Bool
	ready, gone     chan struct{}
	results         map[task]chan result
}

func (c *child) name() string { return fmt.Sprintf("%s worker %d.%d", c.role, c.index, c.instance) }

// start returns once a worker of the mesh is listening and the others have been told, or the soak has failed.
func (s *soak) start(role role, index, instance int) {
	c := &child{role: role, index: index, instance: instance, ready: make(chan struct{}), gone: make(chan struct{})}
	c.results = map[task]chan result{oneRound: make(chan result, 1), probeVictim: make(chan result, 1)}
	reports, err := s.launch(c)
	if err != nil {
		s.fail(fmt.Errorf("starting %s: %w", c.name(), err))
		return
	}
	s.announce(func(*command) { s.children[index] = c })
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
	if onHosts() {
		c.cmd = exec.CommandContext(s.ctx, "ip", "netns", "exec", fmt.Sprint("host", c.index), self)
	}
	c.cmd.Env = append(os.Environ(), workerVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if c.role == plainPairs {
		c.cmd.Env = append(c.cmd.Env, "GOMAXPROCS=1")
	}
	c.cmd.Stderr, c.cmd.SysProcAttr = &c.stderr, tiedToParent()
	c.commands, err = c.cmd.StdinPipe()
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

// follow takes a worker's reports until it has gone, and then checks how it
// exited.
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
		if r.Addresses != nil {
			s.admit(c, r.Addresses)
		}
		if r.Task != "" {
			c.results[r.Task] <- r.Result
		}
	}
	exit := c.cmd.Wait()
	if err := c.checkExit(exit); err != nil {
		s.fail(err)
	}
	for _, proxy := range c.proxies {
		proxy.Close()
	}
}

// admit puts proxies in front of a new worker, and sends its tickets to the
// others.
func (s *soak) admit(c *child, addresses map[path]agentAddress) {
	defer close(c.ready)
	tickets := map[path]string{}
	for _, l := range paths() {
		tickets[l] = addresses[l].Ticket
		if l == overShm || onHosts() {
			continue
		}
		proxy, err := fault.NewProxy(addresses[l].Addr)
		if err != nil {
			s.fail(err)
			return
		}
		c.proxies, tickets[l] = append(c.proxies, proxy), proxy.Reroute(addresses[l].Ticket)
	}
	s.announce(func(o *command) { o.Tickets[c.index] = tickets })
}

func (c *child) checkExit(exit error) error {
	var failure *exec.ExitError
	bySIGKILL := errors.As(exit, &failure) && failure.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	switch {
	case c.stderr.Len() > 0: // even if it was killed while it wrote
		return fmt.Errorf("%s: %s", c.name(), bytes.TrimSpace(c.stderr.Bytes()))
	case bySIGKILL && c.killed.Load(), exit == nil && c.stopped.Load():
		return nil
	}
	return fmt.Errorf("%s ended by itself: %v", c.name(), c.cmd.ProcessState)
}

// send fails only if the process has gone, which follow deals with.
func (c *child) send(o command) {
	o.Name, o.Role, o.Index = c.name(), c.role, c.index
	if o.Task == stop {
		c.stopped.Store(true)
	}
	_ = json.NewEncoder(c.commands).Encode(o)
}
