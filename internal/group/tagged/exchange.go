package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errGivenUp = errs.New(errs.ErrRevoked, "the collective has failed")

// An Exchange is the [collective.Mail] of a box. Its messages have credit of their own, and never match
// tagged ones. It serves one collective at a time, between Begin and End.
type Exchange struct {
	box   *Box
	ctx   context.Context
	pass  pass
	lease *reg.Handle // of the collective's slices, or nil
	ops   []*Op       // by transfer
	spare []collective.Transfer
}

// NewExchange returns the box's only exchange.
func (b *Box) NewExchange() *Exchange { return &Exchange{box: b} }

// Begin sets the context of the transfers that follow.
// It fails if the box is broken or closed.
func (x *Exchange) Begin(ctx context.Context) error {
	o := x.box.office
	o.mu.Lock()
	defer o.unlock()
	if x.box.err != nil {
		return x.box.err
	}
	x.ctx, x.pass = ctx, o.admit()
	return nil
}

// Pin applies the policy to a collective's slices, and pins those that it sends from until End.
func (x *Exchange) Pin(dst, src []byte, dstAccess Access) (err error) {
	if x.box.mayPin(int64(max(len(dst), len(src))), Any) {
		x.lease, err = x.box.prepare(Any, Use{unguarded(dst), dstAccess}, Use{unguarded(src), Read})
	}
	return err
}

// Vet applies the policy to a buffer that Move will be given, for a rank or for Any. It is safe at any time.
func (x *Exchange) Vet(u Use, peer int) error { return x.box.vet(u, peer) }

// End cancels the transfers that have not been waited for, and returns once none touches its buffer.
func (x *Exchange) End() {
	if len(x.spare) < len(x.ops) {
		for _, op := range x.ops {
			op.retire(errGivenUp)
		}
		x.ops, x.spare = nil, nil
	}
	x.lease.Release()
	x.ctx, x.lease = nil, nil
	x.box.office.leave(new(lineSet), x.pass)
}

// Send takes memory whose guard, if it has one, the caller holds. So do Receive and Combine.
func (x *Exchange) Send(to int, b []byte) collective.Transfer {
	return x.start(&Spec{Verb: Send, Peer: to, Buffer: unguarded(b), class: wire.Collective}, x.lease, nil)
}

// Receive implements [collective.Mail].
func (x *Exchange) Receive(from int, b []byte) collective.Transfer {
	return x.Move(Receive, from, unguarded(b))
}

// Combine implements [collective.Mail].
func (x *Exchange) Combine(from int, dst, with []byte, t reduce.Type, op reduce.Op) collective.Transfer {
	return x.start(&Spec{Verb: Receive, Peer: from, Buffer: unguarded(dst), class: wire.Collective, with: with, typ: t, op: op}, nil, nil)
}

// Move is Send or Receive for any buffer that has passed Check. It pins what it sends.
func (x *Exchange) Move(verb Verb, peer int, b Buffer) collective.Transfer {
	var lease *reg.Handle
	var err error
	if verb == Send {
		lease, err = x.box.pin(peer, Use{b, Read})
	}
	return x.start(&Spec{Verb: verb, Peer: peer, Buffer: b, class: wire.Collective}, lease, err)
}

// start makes a transfer that has failed, if err is set.
func (x *Exchange) start(s *Spec, lease *reg.Handle, err error) collective.Transfer {
	if len(x.spare) == 0 {
		x.spare = append(x.spare, collective.Transfer(len(x.ops)))
		x.ops = append(x.ops, &Op{box: x.box})
	}
	transfer := x.spare[len(x.spare)-1]
	x.spare = x.spare[:len(x.spare)-1]
	op, o := x.ops[transfer], x.box.office
	o.mu.Lock()
	shared := lease == x.lease
	op.Spec, op.sharesLease = *s, shared
	if err == nil {
		err = op.start(x.ctx, lease)
	}
	if err == nil {
		o.launch(op, true)
		return transfer
	}
	op.result = Result{Err: err}
	o.unlock()
	if !shared {
		lease.Release()
	}
	return transfer
}

// Wait implements [collective.Mail].
func (x *Exchange) Wait(transfer collective.Transfer) (int, error) {
	op := x.ops[transfer]
	x.box.office.mu.Lock()
	result := op.await(true)
	op.Buffer, op.with = Buffer{}, nil
	x.spare = append(x.spare, transfer)
	return int(result.Size), result.Err
}
