// Package engine is the machinery behind the public API. docs/internals/architecture.md is its map.
//
// Locks nest in this order: Agent.mu, then Share.mu or Peer.mu, then one lane's sendQueue.mu, then one Request.mu. An
// inbox's comes last. None is held while a chunk is copied, or across a wait on a peer.
package engine
