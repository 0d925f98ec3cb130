package team

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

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
