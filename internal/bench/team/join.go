package team

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// Config is what every process of a team is given.
type Config struct {
	Size int // at least 2
	// Settings are named values on which all must agree.
	Settings map[string]string
	// Timeout is how long a process waits for the others to come.
	Timeout time.Duration
	// Agent says how rank 0 can be reached, and who may.
	Agent ferry.Config
	// Notice, if it is not nil, tells the user what a process is waiting for.
	Notice func(format string, args ...any)
}

func (c Config) settings() map[string]string {
	settings := map[string]string{"the number of processes": strconv.Itoa(c.Size)}
	maps.Copy(settings, c.Settings)
	return settings
}

func (c Config) notice(format string, args ...any) {
	if c.Notice != nil {
		c.Notice(format, args...)
	}
}

func (c Config) newAgent(name string) (*ferry.Agent, error) {
	c.Agent.Transports = nil // whichever are measured, these work
	return ferry.NewAgent(name, c.Agent)
}

// Lead makes this process rank 0. It calls invite to pass a ticket to the
// others, for [Follow].
func Lead(ctx context.Context, c Config, invite func(ticket string) error) (*Team, error) {
	agent, err := c.newAgent("rank 0")
	if err != nil {
		return nil, err
	}
	if err := invite(agent.Ticket()); err != nil {
		return nil, errors.Join(err, agent.Close())
	}
	return lead(ctx, agent, c)
}

// lead takes the agent over.
func lead(ctx context.Context, agent *ferry.Agent, c Config) (*Team, error) {
	t := newTeam(ctx, agent, 0, c)
	t.members = make([]member, 1, c.Size)
	go t.listen()
	select {
	case <-t.complete:
		return t, nil
	case <-t.ctx.Done():
		return nil, t.Leave(context.Cause(t.ctx))
	case <-time.After(c.Timeout):
		return nil, t.Leave(fmt.Errorf("only %d of %d processes have come in %v", 1+len(agent.Peers()), c.Size, c.Timeout))
	}
}

// handleHello admits a process. One with other settings is admitted too, so
// that it learns the outcome.
func (t *Team) handleHello(peer *ferry.Peer, settings map[string]string) error {
	ctx, cancel := context.WithTimeout(t.listening, messageTimeout)
	defer cancel()
	rank := len(t.members)
	if rank == t.Size || ctx.Err() != nil {
		_ = send(ctx, peer, message{Kind: full}) // it tries again in any case
		return nil
	}
	t.admit(peer)
	_ = send(ctx, peer, message{Kind: welcome, Rank: rank}) // its watcher notices if it has gone
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(t.settings)) {
		if settings[name] != t.settings[name] {
			differences = append(differences, fmt.Sprintf("%s is %s on rank 0 and %s on rank %d", name, t.settings[name], settings[name], rank))
		}
	}
	if differences != nil {
		return fmt.Errorf("the processes must be given the same settings, but %s", strings.Join(differences, "; "))
	}
	if len(t.members) == t.Size {
		close(t.complete)
	}
	return nil
}

var errFull = errors.New("another run is under way there")

// Follow joins the team of the rank 0 at target, which is whatever [ferry.Agent.Connect] takes.
func Follow(ctx context.Context, c Config, target string) (*Team, error) {
	c.Agent.Listen, c.Agent.Advertise = "", nil // it only dials
	agent, err := c.newAgent(freshName())
	if err != nil {
		return nil, err
	}
	leader, rank, err := sayHello(ctx, agent, target, c)
	if err != nil {
		return nil, errors.Join(err, agent.Close())
	}
	t := newTeam(ctx, agent, rank, c)
	t.admit(leader)
	go t.listen()
	return t, nil
}

func sayHello(ctx context.Context, agent *ferry.Agent, target string, c Config) (_ *ferry.Peer, rank int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, messageTimeout))
	defer cancel()
	leader, err := agent.Connect(ctx, target)
	if err != nil {
		return nil, 0, err
	}
	if err := send(ctx, leader, message{Kind: hello, Settings: c.settings()}); err != nil {
		return nil, 0, err
	}
	go func() { // a rank 0 that is just leaving never answers
		select {
		case <-leader.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	notification, err := agent.NextNotification(ctx)
	if err != nil {
		return nil, 0, cmp.Or(leader.Err(), err)
	}
	var reply message
	if json.Unmarshal(notification.Data, &reply) != nil || reply.Kind != welcome || reply.Rank < 1 {
		return nil, 0, errFull
	}
	return leader, reply.Rank, nil
}

const retryAfter = 200 * time.Millisecond

// AtAddress forms a team at a host and port. The first process that can listen
// there is rank 0. All need the same Config.Agent.Secret.
func AtAddress(ctx context.Context, c Config, address string) (*Team, error) {
	c.Agent.Listen, c.Agent.Advertise = address, nil
	return leadOrFollow(ctx, c, meetingAddress{name: "rank 0", target: address, text: "at " + address, taken: func(err error) bool {
		return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)
	}})
}

// InGroup forms a team through Config.Agent.Directory. The first process to
// claim the group's name there is rank 0. Close the directory when it returns:
// the team needs it no longer, and the name is then free for the next.
func InGroup(ctx context.Context, c Config, group string) (*Team, error) {
	name := "bench-group-" + url.QueryEscape(group)
	return leadOrFollow(ctx, c, meetingAddress{name: name, target: name, text: fmt.Sprintf("in the group %q", group), taken: func(err error) bool {
		return errors.Is(err, ferry.ErrExists)
	}})
}

// A meetingAddress is an address or a name that only rank 0 can hold.
type meetingAddress struct {
	name, target string // of rank 0's agent
	text         string
	taken        func(error) bool
}

// leadOrFollow keeps trying, since rank 0 may not have started yet, or an
// earlier run may still hold the address.
func leadOrFollow(ctx context.Context, c Config, p meetingAddress) (*Team, error) {
	deadline := time.Now().Add(c.Timeout)
	for attempt := 0; ; attempt++ {
		agent, err := c.newAgent(p.name)
		if err == nil {
			c.notice("This is rank 0 of %d, waiting for the others %s", c.Size, p.text)
			return lead(ctx, agent, c)
		}
		if !p.taken(err) {
			return nil, fmt.Errorf("meeting %s: %w", p.text, err)
		}
		t, err := Follow(ctx, c, p.target)
		switch {
		case err == nil:
			c.notice("This is rank %d of %d %s. Rank 0 prints the results", t.Rank, c.Size, p.text)
			return t, nil
		case errors.Is(err, ferry.ErrDenied), time.Now().After(deadline):
			return nil, fmt.Errorf("joining rank 0 %s: %w", p.text, err)
		case attempt == 0 && ctx.Err() == nil:
			c.notice("Waiting for rank 0 %s: %v", p.text, err)
		}
		if !clock.Sleep(ctx, retryAfter) {
			return nil, context.Cause(ctx)
		}
	}
}

func freshName() string { return "bench-member-" + strings.ToLower(rand.Text()) }
