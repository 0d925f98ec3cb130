package ferry

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// Access is what peers may do with a share.
type Access uint8

// The kinds of access, which can be combined.
const (
	Read Access = 1 << iota
	Write
)

// ShareOptions says who may do what with a share, and for how long.
type ShareOptions struct {
	// Name is what peers open, of at most 1,024 bytes. Any peer that knows it can. The default is an
	// unguessable token, which is never listed.
	Name string
	// Access is Read, Write or both, and has no default. Anything else that a peer tries is [ErrDenied].
	Access Access
	// TTL is how long the share lasts, by its owner's clock. The default is no expiry.
	TTL time.Duration
	// Mappable lets a peer on this host map the share's memory, so that its bytes are copied only once. That
	// serves reads of regions from [Agent.Alloc], and copies between GPUs. It needs Read access, or else it is [ErrDenied].
	//
	// A mapping cannot be taken back. Copies keep every guarantee, but the peer's process can see the whole of each
	// allocation that the share touches, even after the share has ended, until it unmaps. It can change GPU memory too.
	// While the share is open, the same goes for a peer whose own Mappable share this agent writes to from such GPU memory.
	// Package store/cuda says when that may be freed.
	Mappable bool
}

// A Share is a list that its owner lets peers read or write, until it is closed or expires.
type Share struct {
	impl *engine.Share
}

// Share gives peers access to a list of local regions. A name that is in use is [ErrExists]. Closing a region closes
// the shares that touch it.
func (a *Agent) Share(l List, opts ShareOptions) (*Share, error) {
	if opts.Access == 0 || opts.Access&^(Read|Write) != 0 {
		return nil, failed(errs.New(ErrDenied, "ShareOptions.Access is %d, and must be Read, Write or both", opts.Access), "share")
	}
	impl, err := a.impl.Share(l.list(), engine.ShareOptions{
		Name: opts.Name, Readable: opts.Access&Read != 0, Writable: opts.Access&Write != 0, TTL: opts.TTL, Mappable: opts.Mappable,
	})
	if err != nil {
		return nil, failed(err, "share")
	}
	return &Share{impl}, nil
}

// Name returns the name for [Peer.Open].
func (s *Share) Name() string { return s.impl.Name() }

// Renew makes the share last for ttl from now, or without expiry if ttl is zero. Once access has ended it
// fails: with [ErrRevoked] after expiry, and with [ErrClosed] after a Close.
func (s *Share) Renew(ttl time.Duration) error {
	if err := s.impl.Renew(ttl); err != nil {
		return failed(err, "renew a share")
	}
	return nil
}

// Fallback returns why the share's bytes go through an intermediate buffer, or nil: it is Mappable and its memory
// cannot be exported, or the agent has RDMA NICs and the share lacks remote keys to read or write it. A share gets keys if
// it is host or GPU memory: whole regions, and up to 16 other ranges. It needs none if its regions are exposed: see
// [Region.Expose].
func (s *Share) Fallback() error { return s.impl.Fallback() }

// Done is closed once access has ended, by Close or by expiry. The memory may then be reused.
func (s *Share) Done() <-chan struct{} { return s.impl.Done() }

// Close ends access. Once it returns, no peer writes to the share, and no read of it succeeds with
// bytes from after that moment: peers get [ErrRevoked]. It waits only for the chunks that are being
// copied at that moment, never for a peer.
func (s *Share) Close() error {
	s.impl.Close()
	return nil
}
