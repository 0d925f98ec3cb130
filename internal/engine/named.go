package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// enlist publishes the agent, if it has a directory.
func (a *Agent) enlist() (err error) {
	if a.config.Directory == nil {
		return nil
	}
	if err := directory.CheckName(a.Name()); err != nil {
		return err
	}
	e := directory.Entry{Kind: directory.Agents, Name: a.Name(), Addresses: a.ticket.Addresses, Instance: a.self.Instance, Key: a.listedKey}
	a.listening.withdraw, err = a.config.Directory.Publish(a.ctx, e, a.config.Logger)
	return err
}

func (a *Agent) delist() {
	a.listening.mu.Lock()
	withdraw := a.listening.withdraw
	a.listening.mu.Unlock()
	if withdraw != nil {
		withdraw()
	}
}

func (a *Agent) connectByName(caller context.Context, name string) (*Peer, error) {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()
	p, err := a.followName(ctx, name)
	if err == nil {
		return p, nil
	}
	if a.tasks.Closing() {
		err = errAgentClosed
	}
	if len(name) >= wire.CredentialLength { // it may be a ticket that has lost its slashes
		name = name[:maxQuotedName/2] + "..."
	}
	return nil, fmt.Errorf("connect to %q: %w", name, err)
}

// followName tries each run that holds the name, until it finds one that is alive.
func (a *Agent) followName(ctx context.Context, name string) (*Peer, error) {
	for {
		e, err := a.config.Directory.Find(ctx, directory.Agents, name)
		if err != nil {
			return nil, err
		}
		// An agent with a credential of its own trusts no other, or whoever can write an entry could be its peer.
		credential, ok := a.ownCredential()
		switch {
		case !ok && e.Key == nil:
			return nil, errs.New(errs.ErrDenied, "that agent has a secret or TLS, and this one has neither: set FERRY_SECRET here too")
		case !ok:
			credential = handshake.Credential{Kind: handshake.Listed, Key: e.Key}
		}
		p, failure := a.connectWhileListed(ctx, e, &target{addresses: e.Addresses, credential: credential, run: &e.Instance})
		if !errors.Is(failure, errDelisted) {
			return p, failure
		}
	}
}

var errDelisted = errors.New("the entry has gone")

// connectWhileListed fails with errDelisted if the run turns out to be dead.
func (a *Agent) connectWhileListed(ctx context.Context, e directory.Entry, t *target) (*Peer, error) {
	p, failure := a.connect(ctx, t)
	if failure == nil || ctx.Err() != nil {
		return p, failure
	}
	switch live, err := a.config.Directory.IsLive(ctx, e); {
	case err != nil:
		return nil, fmt.Errorf("%w; and then %w", failure, err)
	case live:
		return nil, failure
	default:
		return nil, errDelisted
	}
}
