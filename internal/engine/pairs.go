package engine

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/transport"
)

// This file takes the lanes that a link over several NICs gains.

// watchPairs is part of starting a link.
func (k *link) watchPairs() {
	if k.pairs != nil {
		k.pairs.Watch(k.addPair, k.pairsChanged)
	}
}

func (k *link) addPair(t transport.Lane, queue transport.RMAQueue) (taken bool) {
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	if k.dead.Load() {
		return false
	}
	l := newLane(k, t)
	if queue != nil {
		l.rma.open(queue)
	}
	k.install(l)
	return true
}

func (k *link) pairsChanged() {
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	if !k.dead.Load() {
		k.restripe()
	}
}

func (k *link) cannotAddPairs() bool { return k.pairs != nil && k.pairs.Stalled() }

// missingRails says why some of the link's NICs are idle, or is nil.
func (k *link) missingRails() error {
	if k == nil || k.pairs == nil {
		return nil
	}
	if err := k.pairs.Missing(); err != nil {
		return fmt.Errorf("%s lacks a rail: %w", k.Path, err)
	}
	return nil
}
