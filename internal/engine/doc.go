// Package engine is the machinery behind the public API. docs/internals/architecture.md is its map.
//
// Locks nest in this order: Agent.mu, then Share.mu or Peer.mu, then inbox.mu. None is held while a
// chunk is copied, or across a wait on a peer.
package engine
