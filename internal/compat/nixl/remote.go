package nixl

import (
	"bytes"
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A remote is an agent whose metadata has been added.
type remote struct {
	peer     *engine.Peer
	instance wire.InstanceID
	*addr.Remote
}

// AddRemote loads an agent's metadata, and returns its name. The metadata outlasts a loss of the peer, since the same
// instance may come back.
//
// It waits on the network only if another instance of that name is known and not lost. If that one answers, the result
// is ErrExists. If it is lost or stays silent for replaceAfter, it is replaced.
func (a *Agent) AddRemote(ctx context.Context, blob []byte) (string, error) {
	m, err := parseMetadata(blob)
	if err != nil {
		return "", err
	}
	if m.name == a.engine.Name() {
		return "", errs.New(errs.ErrRange, "the metadata has this agent's own name, %q", m.name)
	}
	for added := false; !added && err == nil; {
		a.mu.Lock()
		old, known := a.remotes[m.name], len(a.remotes)
		a.mu.Unlock()
		if old == nil && known >= engine.DefaultLimits.Peers {
			err = errs.New(errs.ErrLimit, "%d remote agents are known; remove some first", engine.DefaultLimits.Peers)
		} else if old != nil && old.instance != m.instance {
			err = a.awaitReplaceable(ctx, old)
		}
		if err == nil {
			added, err = a.addOrReplace(old, m)
		}
	}
	return m.name, err
}

// addOrReplace adds the metadata, unless old is no longer what is known by its name.
func (a *Agent) addOrReplace(old *remote, m *metadata) (added bool, err error) {
	peer, err := a.engine.ConnectAsync(m.ticket, m.name)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	if a.remotes[m.name] != old {
		a.mu.Unlock()
		return false, nil
	}
	r := old
	if r == nil || r.peer != peer {
		r = &remote{peer: peer, instance: m.instance, Remote: addr.NewRemote(peer)}
	}
	r.Load(&m.Snapshot) // first, so that nobody finds the agent without its registrations
	a.remotes[m.name] = r
	a.mu.Unlock()
	if old != nil && old != r {
		err = old.Close()
	}
	return true, err
}

// RemoveRemote forgets an agent, and fails the transfers and lists that were made for it. The link stays, since that
// agent may be using it the other way.
func (a *Agent) RemoveRemote(name string) error {
	a.mu.Lock()
	r := a.remotes[name]
	delete(a.remotes, name)
	a.mu.Unlock()
	if r == nil {
		return notAdded(name)
	}
	return r.Close()
}

// invalidate is RemoveRemote at the remote agent's own request. It ignores other instances of the name.
func (a *Agent) invalidate(name string, instance []byte) error {
	a.mu.Lock()
	r := a.remotes[name]
	if r == nil || !bytes.Equal(r.instance[:], instance) {
		a.mu.Unlock()
		return nil
	}
	delete(a.remotes, name)
	a.mu.Unlock()
	return r.Close()
}

func (a *Agent) remote(name string) (*remote, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r := a.remotes[name]; r != nil {
		return r, nil
	}
	return nil, notAdded(name)
}

func notAdded(name string) error {
	return errs.New(errs.ErrNotFound, "the metadata of agent %.64q has not been added", name)
}

// Check fails unless the agent is known, is not lost at present, and has registrations that cover the rows.
func (a *Agent) Check(name string, kind addr.Kind, rows []addr.Row) error {
	if name == a.engine.Name() {
		_, err := a.local.List(kind, rows)
		return err
	}
	r, err := a.remote(name)
	if err != nil {
		return err
	}
	if err := r.peer.Err(); err != nil {
		return err
	}
	_, err = r.List(kind, rows)
	return err
}

const (
	// defaultReplaceAfter is how long a silent agent keeps its name against a new instance. It is far less than the
	// peer timeout, since a second instance most likely means that the first one's host has failed.
	defaultReplaceAfter = 10 * time.Second
	retryPause          = 10 * time.Millisecond
)

// awaitReplaceable probes a known agent, to tell a restart from two live agents with one name.
func (a *Agent) awaitReplaceable(caller context.Context, r *remote) error {
	ctx, cancel := context.WithTimeout(caller, a.replaceAfter)
	defer cancel()
	for r.peer.Err() == nil {
		if probe, err := r.peer.Open(ctx, wire.ProbeName); err == nil {
			_ = probe.Close() // it holds nothing
			const cause = "another agent named %q has been added, and is alive; give each its own name, or remove that one first"
			return errs.New(errs.ErrExists, cause, r.peer.Name())
		}
		if !clock.Sleep(ctx, retryPause) {
			return caller.Err()
		}
	}
	return nil
}
