package weights

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

// Discovery says where to look for other members. Any one that is alive will do, whether a publisher's rank or a subscriber. A member also
// looks among its agent's peers, so of any two only one needs the other as a seed. Looking goes on in the background, so members may start in any order, and a restarted trainer is found again.
type Discovery struct {
	// Seeds are targets for [ferry.Agent.Connect]: tickets, addresses or names in the agent's directory.
	Seeds []string
	// Find returns more of them, as the Names of an etcd.Directory does. It is called up to about once a second while the member looks, which
	// rank 0 always does. It may be called on several goroutines, and must return when its context ends.
	Find func(context.Context) ([]string, error)
}

// Describe returns the published tensors in order of name, for a program that must know them before it can make its [Model]. It waits
// for every rank of the publisher, or for a subscriber that has had a version.
func Describe(ctx context.Context, agent *ferry.Agent, name string, d Discovery) ([]Tensor, error) {
	f, err := newFinder(agent, name, d)
	if err != nil {
		return nil, failed(err, "describe", name)
	}
	index, err := f.findIndex(ctx)
	if err != nil {
		return nil, failed(err, "describe", name)
	}
	var tensors []Tensor
	for _, t := range index.Tensors() {
		tensors = append(tensors, Tensor{t.Name, DType(t.DType), t.Shape})
	}
	return tensors, nil
}

// A finder connects to members.
type finder struct {
	agent     *ferry.Agent
	name      string
	discovery Discovery

	peersMu sync.Mutex
	peers   map[string]*ferry.Peer // by target, since Connect always dials
}

func newFinder(agent *ferry.Agent, name string, d Discovery) (*finder, error) {
	if name == "" || len(name) > maxName {
		return nil, errs.New(errs.ErrRange, "the name has %d bytes, and must have 1 to %d", len(name), maxName)
	} else if slices.Contains(d.Seeds, "") {
		return nil, errs.New(errs.ErrRange, "a seed is empty")
	}
	d.Seeds = slices.Clone(d.Seeds)
	return &finder{agent: agent, name: name, discovery: d, peers: make(map[string]*ferry.Peer)}, nil
}

func (f *finder) connect(ctx context.Context, target string) (*ferry.Peer, error) {
	f.peersMu.Lock()
	peer := f.peers[target]
	f.peersMu.Unlock()
	if peer != nil && peer.Err() == nil {
		return peer, nil
	}
	peer, err := f.agent.Connect(ctx, target)
	if err == nil {
		f.remember(target, peer)
	}
	return peer, err
}

func (f *finder) remember(target string, peer *ferry.Peer) {
	f.peersMu.Lock()
	defer f.peersMu.Unlock()
	if f.peers[target] != peer {
		maps.DeleteFunc(f.peers, func(_ string, p *ferry.Peer) bool { return p.Err() != nil })
		f.peers[target] = peer
	}
}

func (f *finder) findIndex(ctx context.Context) (*shard.Index, error) {
	s := f.scan(ctx)
	defer s.close()
	for ctx.Err() == nil {
		for seen := range s.sightings(s.round()) {
			var c catalog
			if seen.Tracker != "" && len(seen.Whole) == 0 {
				continue // the tracker knows best, and the scan goes on to it
			}
			s.err = readBlob(ctx, f.agent, seen.peer, catalogOf(f.name), &c)
			if s.err == nil {
				return shard.NewIndex(c.Manifests)
			} else if errors.Is(s.err, ferry.ErrNotFound) {
				s.err = errors.New("some of the publisher's ranks have not joined")
			}
		}
		if errs.IsPermanent(s.err) {
			return nil, s.err
		}
		s.rest()
	}
	return nil, because(ctx.Err(), s.err)
}

// because adds to the end of a wait what it was waiting for, if that is known. The cause does not give the error its kind.
func because(err, cause error) error {
	if cause == nil {
		return err
	}
	return errs.Also(err, errors.New(cause.Error()))
}
