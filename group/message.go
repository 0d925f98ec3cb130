package group

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// A receive or a probe may take these for its source and its tag. Other tags run from 0 to 2³¹-1.
const (
	AnySource = -1
	AnyTag    = -1
)

// Status describes a message.
type Status struct {
	Source, Tag int
	Size        int64 // in bytes
}

// Send sends b to a rank, which may be this one. Messages from one rank that could match the same receive
// arrive in the order in which their sends were started.
//
// Success means that the message has arrived. One of up to 32 KiB may then still wait there for its receive,
// as long as less than 256 KiB from this rank are waiting. Any other waits here, and is copied straight into
// place. So two ranks that both send before they receive should use [Group.StartSend].
//
// If ctx ends first the message is withdrawn. It may have arrived even so, whatever its size. A receive that has
// matched it and not got all of it fails with [ferry.ErrRevoked].
func (g *Group) Send(ctx context.Context, to, tag int, b Buffer) error {
	_, err := g.do(ctx, &tagged.Spec{Kind: tagged.Send, Peer: to, Tag: tag, Buffer: b.impl})
	return err
}

// Recv receives the earliest matching message into the start of b. Receives that could match the same
// message are served in the order in which they were started.
//
// A message that is larger than b is dropped, and gives [ferry.ErrRange] with its Status. Its send fails too,
// unless it is over. If ctx ends before a message has matched, none is lost. If it ends later the send fails
// with [ferry.ErrRevoked], unless it is over, and the bytes of b are unspecified.
func (g *Group) Recv(ctx context.Context, from, tag int, b Buffer) (Status, error) {
	return g.do(ctx, &tagged.Spec{Kind: tagged.Receive, Peer: from, Tag: tag, Buffer: b.impl})
}

// Probe waits for a message that Recv would match, and leaves it there. It returns one that has come even if
// ctx is done, which is the way to poll.
func (g *Group) Probe(ctx context.Context, from, tag int) (Status, error) {
	return g.do(ctx, &tagged.Spec{Kind: tagged.Probe, Peer: from, Tag: tag})
}

func (g *Group) do(ctx context.Context, s *tagged.Spec) (Status, error) {
	if err := g.comm.Check(s); err != nil {
		return outcome(s, tagged.Result{Err: err})
	}
	return outcome(s, g.comm.Do(ctx, s))
}

func outcome(s *tagged.Spec, r tagged.Result) (Status, error) {
	if r.Err != nil {
		r.Err = failed(r.Err, describe(s))
	}
	return Status{int(r.Source), int(r.Tag), r.Size}, r.Err
}

func describe(s *tagged.Spec) string {
	verb := [...]string{tagged.Send: "send to", tagged.Receive: "receive from", tagged.Probe: "probe"}[s.Kind]
	rank, tag := fmt.Sprint("rank ", s.Peer), fmt.Sprint("tag ", s.Tag)
	if s.Peer == AnySource {
		rank = "any rank"
	}
	if s.Tag == AnyTag {
		tag = "any tag"
	}
	return fmt.Sprintf("%s %s with %s", verb, rank, tag)
}

// A Buffer is where a message or a window lies. It is only bytes: the two ends of a message need not have the
// same type or the same pieces. The zero value is empty.
type Buffer struct{ impl tagged.Buffer }

// Slice returns a buffer of the memory of s, which need not be registered. See
// [PinPolicy] for what that costs on RDMA NICs.
func Slice[T Number](s []T) Buffer { return Buffer{tagged.OfMemory(bytesOf(s))} }

// List returns a buffer of the pieces of l, end to end. They may lie in the memory and stores of any agent of
// this process, but not in a peer's share. An object can be sent from, but not received into.
func List(l ferry.List) Buffer {
	if impl := hook.Follow(l); impl != nil {
		return Buffer{tagged.OfList(impl)}
	}
	return Buffer{}
}
