package mooncake

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file passes tables between engines. docs/reference/protocol.md has the messages.

const (
	tableChannel = 2
	// maxReplies is how many replies one peer may leave unacknowledged. An engine fetches one table at a time.
	maxReplies = 16
)

// A message starts with its kind, and the number of its fetch.
const (
	msgFetch   = 1
	msgTable   = 2
	msgRefusal = 3
)

// A table is what a peer needs to reach an engine's memory.
type table struct {
	marker string // the name of a share that is open for as long as the table is right
	first  uint64 // the address of the oldest registration, or 0
	addr.Snapshot
}

// A fetch is a request for a peer's table.
type fetch struct {
	from  *engine.Peer
	reply chan []byte
}

// fetchTable returns a table that the peer has made since the call began.
func (e *Engine) fetchTable(ctx context.Context, from *engine.Peer) (*table, error) {
	f, lost := fetch{from, make(chan []byte, 1)}, from.Done()
	e.mu.Lock()
	e.fetched++
	number := e.fetched
	e.fetches[number] = f
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.fetches, number)
	}()

	var out addr.Encoder
	out.Numbers(msgFetch, number)
	if err := from.Notify(ctx, tableChannel, out); err != nil {
		return nil, err
	}
	select {
	case reply := <-f.reply:
		return parseReply(reply)
	case <-lost:
		return nil, errs.New(errs.ErrPeerLost, "it was lost before it had listed its memory")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// encode returns the reply to a fetch.
func (t *table) encode(number uint64) (out addr.Encoder) {
	out.Numbers(msgTable, number)
	out.Text([]byte(t.marker))
	out.Numbers(t.first)
	out.Snapshot(&t.Snapshot)
	return out
}

func parseReply(reply []byte) (*table, error) {
	in := addr.Decoder{Rest: reply}
	kind, _ := in.Number(), in.Number()
	if kind == msgRefusal {
		return nil, fmt.Errorf("it cannot list its memory: %.300q", in.Text())
	}
	t := &table{marker: string(in.Text()), first: in.Number(), Snapshot: in.Snapshot()}
	if in.Damaged || kind != msgTable || !t.Complete {
		return nil, errs.New(errs.ErrProtocol, "the list of its memory is damaged")
	}
	return t, nil
}

// serve answers fetches, and passes replies to those that wait for them.
func (e *Engine) serve() {
	for {
		message, err := e.agent.NextNotification(e.ctx, tableChannel)
		if err != nil {
			return
		}
		in := addr.Decoder{Rest: message.Data}
		kind, number := in.Number(), in.Number()
		e.mu.Lock()
		switch f := e.fetches[number]; {
		case kind == msgFetch && e.replying[message.From] < maxReplies:
			e.replying[message.From]++
			e.workers.Go(func() { e.reply(message.From, number) })
		case kind != msgFetch && f.from == message.From:
			delete(e.fetches, number)
			f.reply <- message.Data
		}
		e.mu.Unlock()
	}
}

func (e *Engine) reply(to *engine.Peer, number uint64) {
	var out addr.Encoder
	t, err := e.memory.describe()
	if err == nil {
		out = t.encode(number)
	}
	if len(out) > wire.MaxNotification {
		err = fmt.Errorf("its %d registrations take over %d bytes", len(t.Shared), wire.MaxNotification)
	}
	if err != nil {
		out = nil
		out.Numbers(msgRefusal, number)
		out.Text([]byte(err.Error()))
	}
	if err := to.Notify(e.ctx, tableChannel, out); err != nil && !errors.Is(err, errs.ErrPeerLost) && e.ctx.Err() == nil {
		e.log.Warn("a peer could not be told what is registered", "peer", to.Name(), "cause", err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.replying[to]--
	if e.replying[to] == 0 {
		delete(e.replying, to)
	}
}
