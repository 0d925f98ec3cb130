package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errCollectiveFailed = errs.New(errs.ErrRevoked, "the collective has failed")

// An Exchange is a communicator's [collective.PointToPoint]. Its messages have
// their own credit, and never match tagged ones. It serves one collective at a
// time, between Begin and End.
type Exchange struct {
	comm  *Comm
	ctx   context.Context
	exit  exitMode
	regs  *reg.Handle // the registrations of the collective's slices, or nil
	ops   []*Op       // indexed by request
	spare []collective.Request
}

// NewExchange returns the communicator's only exchange.
func (c *Comm) NewExchange() *Exchange { return &Exchange{comm: c} }

// Begin sets the context of the requests that follow. It fails if the
// communicator has failed or is closed.
func (x *Exchange) Begin(ctx context.Context) error {
	m := x.comm.matcher
	m.mu.Lock()
	defer m.unlock()
	if x.comm.err != nil {
		return x.comm.err
	}
	x.ctx, x.exit = ctx, m.enter()
	return nil
}

// Register applies the policy to a collective's slices, and registers those
// that it sends from until End.
func (x *Exchange) Register(dst, src []byte, dstAccess Access) (err error) {
	if x.comm.mayRegister(int64(max(len(dst), len(src))), Any) {
		x.regs, err = x.comm.checkAndRegister(Any, Use{unguarded(dst), dstAccess}, Use{unguarded(src), Read})
	}
	return err
}

// CheckPolicy applies the policy to a buffer that Start will be given, for a
// rank or for Any. It is safe at any time.
func (x *Exchange) CheckPolicy(u Use, peer int) error { return x.comm.checkPolicy(u, peer) }

// End cancels the requests that have not been waited for, and returns once none
// touches its buffer.
func (x *Exchange) End() {
	if len(x.spare) < len(x.ops) {
		for _, op := range x.ops {
			op.closeWith(errCollectiveFailed)
		}
		x.ops, x.spare = nil, nil
	}
	x.regs.Release()
	x.ctx, x.regs = nil, nil
	x.comm.matcher.endPolling(new(endpointSet), x.exit)
}

// Send takes memory whose guard, if it has one, the caller holds. So do Receive and Combine.
func (x *Exchange) Send(to int, b []byte) collective.Request {
	return x.start(&Spec{Kind: Send, Peer: to, Buffer: unguarded(b), class: wire.Collective}, x.regs, nil)
}

// Receive implements [collective.PointToPoint].
func (x *Exchange) Receive(from int, b []byte) collective.Request {
	return x.Start(Receive, from, unguarded(b))
}

// SendReceive implements [collective.PointToPoint].
func (x *Exchange) SendReceive(peer int, out, in []byte) (int, error) {
	size, sent, received := x.sendReceiveShort(peer, out, in)
	if received {
		return size, nil
	}
	if sent {
		return x.Wait(x.Receive(peer, in))
	}
	send, receive := x.Send(peer, out), x.Receive(peer, in)
	if _, err := x.Wait(send); err != nil {
		return 0, err
	}
	return x.Wait(receive)
}

// Combine implements [collective.PointToPoint].
func (x *Exchange) Combine(from int, dst, with []byte, t reduce.Type, op reduce.Op) collective.Request {
	return x.start(&Spec{Kind: Receive, Peer: from, Buffer: unguarded(dst), class: wire.Collective, with: with, typ: t, op: op}, nil, nil)
}

// Start is Send or Receive for any buffer that has passed Check. It registers
// what it sends.
func (x *Exchange) Start(kind Kind, peer int, b Buffer) collective.Request {
	var regs *reg.Handle
	var err error
	if kind == Send {
		regs, err = x.comm.register(peer, Use{b, Read})
	}
	return x.start(&Spec{Kind: kind, Peer: peer, Buffer: b, class: wire.Collective}, regs, err)
}

// start returns a request that has already failed, if err is set.
func (x *Exchange) start(s *Spec, regs *reg.Handle, err error) collective.Request {
	if len(x.spare) == 0 {
		x.spare = append(x.spare, collective.Request(len(x.ops)))
		x.ops = append(x.ops, &Op{comm: x.comm})
	}
	request := x.spare[len(x.spare)-1]
	x.spare = x.spare[:len(x.spare)-1]
	op, m := x.ops[request], x.comm.matcher
	m.mu.Lock()
	shared := regs == x.regs
	op.Spec, op.sharesRegs = *s, shared
	if err == nil {
		err = op.start(x.ctx, regs)
	}
	if err == nil {
		m.flushStart(op, true)
		return request
	}
	op.result = Result{Err: err}
	m.unlock()
	if !shared {
		regs.Release()
	}
	return request
}

// Wait implements [collective.PointToPoint].
func (x *Exchange) Wait(request collective.Request) (int, error) {
	op := x.ops[request]
	x.comm.matcher.mu.Lock()
	result := op.await(true)
	op.Buffer, op.with = Buffer{}, nil
	x.spare = append(x.spare, request)
	return int(result.Size), result.Err
}
