package kernel

import (
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

const (
	// maxTaken is how many commands are taken before the transfers are polled again.
	maxTaken = 256
	// maxJoined is the most bytes in puts that share a transfer, and so wait for each other.
	maxJoined = 256 << 10
	// An idle proxy sleeps for an eighth of the time that it has been idle, within these bounds.
	minSleep, maxSleep = time.Millisecond, 8 * time.Millisecond
)

// A proxy is the one goroutine that serves a ring.
type proxy struct {
	ring *Ring
	next uint64 // the serial to take

	round     engine.Round
	taken     []command
	transfers []transfer      // those under way, oldest first
	signals   []*remoteSignal // those that have something to do
	// active has the prepared requests in transfers. One may have several handles, and another start would replace its result.
	active map[*engine.Request]bool
}

// A command has been taken from the ring, and its handles looked up.
type command struct {
	kernelring.Command
	serial   uint64
	err      error
	signal   *remoteSignal // or nil
	prepared *prepared     // or else the next two
	dst, src *region.Region
}

// A transfer carries out the commands with some consecutive serials, which have the same signal.
type transfer struct {
	request  *engine.Request
	prepared *prepared // or nil
	commands span
}

// A span is consecutive commands.
type span struct {
	first  uint64
	count  int
	signal *remoteSignal // or nil
	place  uint64        // in that signal's queue
}

func (p *proxy) run(spinFor time.Duration) {
	defer p.drain()
	spinner := spin.Spinner{Oversubscription: spin.NotOversubscribed}
	defer spinner.Stop()
	timer := time.NewTimer(maxSleep)
	defer timer.Stop()
	for worked := clock.Now(); p.ring.ctx.Err() == nil; {
		if took, ended, told := p.takeCommands(), p.pollTransfers(), p.pollSignals(); took || ended || told {
			worked = clock.Now()
			spinner.Progress()
			continue
		}
		idle := clock.Now() - worked
		if idle < spinFor && keepSpinning(&spinner, len(p.transfers)) {
			continue
		}
		spinner.Stop()
		timer.Reset(min(max(idle/8, minSleep), maxSleep))
		select {
		case <-timer.C:
		case <-p.oldestDone():
		case <-p.ring.ctx.Done():
		}
	}
}

// keepSpinning counts a pass over many transfers as several polls, so that the core is still offered every few microseconds.
func keepSpinning(spinner *spin.Spinner, transfers int) bool {
	const transfersPerPoll, maxPolls = 4, 16
	for range min(1+transfers/transfersPerPoll, maxPolls) {
		// A spinner gives up after a short while. If it refuses to begin again, the core is needed for other work.
		if !spinner.Spin() {
			return spinner.Spin()
		}
	}
	return true
}

// oldestDone returns a channel for the transfer that is likely to end next, or nil.
func (p *proxy) oldestDone() <-chan struct{} {
	for _, s := range p.signals {
		if s.writing {
			return s.write.Done()
		}
	}
	if len(p.transfers) > 0 {
		return p.transfers[0].request.Done()
	}
	return nil
}

func (p *proxy) takeCommands() (took bool) {
	c, ok := p.ring.memory.Take(p.next)
	if !ok {
		return false
	}
	p.ring.mu.Lock()
	for ; ok && len(p.taken) < maxTaken; c, ok = p.ring.memory.Take(p.next) {
		p.taken = append(p.taken, command{Command: c, serial: p.next})
		taken := &p.taken[len(p.taken)-1]
		taken.err = taken.check(p.ring)
		p.next++
	}
	p.ring.mu.Unlock()
	for rest := p.taken; len(rest) > 0; {
		n := joinable(rest)
		p.start(rest[:n])
		rest = rest[n:]
	}
	clear(p.taken)
	p.taken = p.taken[:0]
	return true
}

// check looks up the command's handles, under the ring's lock. The signal comes first, since any other failure must end it.
func (c *command) check(r *Ring) (err error) {
	if c.Signal != 0 {
		c.signal, err = lookUp[*remoteSignal](r, c.Signal, "a peer's signal")
		if err != nil {
			return err
		}
	}
	switch c.Operation {
	case kernelring.Start:
		c.prepared, err = lookUp[*prepared](r, c.Src, "a request")
	case kernelring.Put:
		c.dst, err = checkRange(r, c.Dst, c.DstOffset, c.Size, "dst")
		if err == nil {
			c.src, err = checkRange(r, c.Src, c.SrcOffset, c.Size, "src")
		}
	default:
		err = errs.New(kernelring.ErrInvalid, "there is no operation %d", c.Operation)
	}
	return err
}

func checkRange(r *Ring, h uint32, offset, size uint64, side string) (*region.Region, error) {
	in, err := lookUp[*region.Region](r, h, "a region")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", side, err)
	}
	if offset > uint64(in.Size) || size > uint64(in.Size)-offset {
		return nil, errs.New(errs.ErrRange, "%s: %d bytes at offset %d do not lie in a region of %d", side, size, offset, in.Size)
	}
	return in, nil
}

// joinable returns how many of the first commands can be one transfer: small puts between the same regions.
func joinable(commands []command) (n int) {
	first := &commands[0]
	// An object is replaced as a whole, so two writes to it are not one.
	if first.err != nil || first.prepared != nil || first.dst.HasObjects() {
		return 1
	}
	size := first.Size
	for n = 1; n < len(commands); n++ {
		c := &commands[n]
		size += c.Size
		if c.err != nil || c.dst != first.dst || c.src != first.src || c.signal != first.signal || size > maxJoined {
			break
		}
	}
	return n
}

func (p *proxy) start(commands []command) {
	first := &commands[0]
	t := transfer{prepared: first.prepared, commands: span{first: first.serial, count: len(commands), signal: first.signal}}
	err := first.err
	if s := first.signal; s != nil {
		t.commands.place = s.enqueue(t.commands)
		if !s.busy {
			s.busy, p.signals = true, append(p.signals, s)
		}
		if err == nil {
			err = s.err
		}
	}
	switch {
	case err != nil:
	case t.prepared == nil:
		t.request, err = p.startPuts(commands)
	case p.active[t.prepared.request]:
		err = errs.New(errs.ErrActive, "the request's previous start is not done")
	default:
		t.request = t.prepared.request
		err = t.request.Start(p.ring.ctx, t.prepared.notify)
		if err == nil {
			p.active[t.request] = true
		}
	}
	if err != nil {
		p.copied(t.commands, err)
		return
	}
	p.transfers = append(p.transfers, t)
}

func (p *proxy) startPuts(puts []command) (*engine.Request, error) {
	var dst, src *list.List
	if c := &puts[0]; len(puts) == 1 {
		dst, src = list.Range(c.dst, int64(c.DstOffset), int64(c.Size)), list.Range(c.src, int64(c.SrcOffset), int64(c.Size))
	} else {
		to, from := list.NewBuilder(), list.NewBuilder()
		for i := range puts {
			c := &puts[i]
			to.Add(c.dst, int64(c.DstOffset), int64(c.Size), 0, 1)
			from.Add(c.src, int64(c.SrcOffset), int64(c.Size), 0, 1)
		}
		dst, src = to.List(), from.List()
	}
	request, err := hook.Follow(p.ring.agent).Prepare(dst, src)
	if err != nil {
		return nil, err
	}
	return request, request.Start(p.ring.ctx, nil)
}

func (p *proxy) pollTransfers() (ended bool) {
	if len(p.transfers) == 0 {
		return false
	}
	defer p.round.End()
	left := p.transfers[:0]
	for _, t := range p.transfers {
		if done, err := p.round.Poll(t.request); done {
			p.endTransfer(t, err)
		} else {
			left = append(left, t)
		}
	}
	ended = len(left) < len(p.transfers)
	clear(p.transfers[len(left):])
	p.transfers = left
	return ended
}

func (p *proxy) endTransfer(t transfer, err error) {
	if t.prepared != nil {
		delete(p.active, t.request)
	}
	if err != nil {
		err = fmt.Errorf("%v: %w", t.request, err)
	}
	p.copied(t.commands, err)
}

// copied follows the end of some commands' copy. If they have a signal, that completes them.
func (p *proxy) copied(commands span, err error) {
	if commands.signal != nil {
		commands.signal.copied(commands.place, err)
	} else {
		p.ring.complete(commands, err)
	}
}

func (p *proxy) pollSignals() (progressed bool) {
	left := p.signals[:0]
	for _, s := range p.signals {
		progressed = s.poll() || progressed
		s.busy = s.writing || len(s.queue) > 0
		if s.busy {
			left = append(left, s)
		}
	}
	p.signals = left
	return progressed
}

// drain follows the end of the ring's context. Kernels hear that it has stopped only once no transfer touches their memory.
func (p *proxy) drain() {
	for _, t := range p.transfers {
		p.endTransfer(t, t.request.Wait())
	}
	for _, s := range p.signals {
		for s.writing || len(s.queue) > 0 {
			_ = s.write.Wait()
			s.poll()
		}
	}
	p.ring.memory.State.Store(kernelring.Stopped)
	p.ring.finishRemoteSignals()
}

// complete gives commands their result.
func (r *Ring) complete(commands span, err error) {
	if err != nil {
		r.report(err, "command %d", commands.first)
		if r.ctx.Err() != nil {
			err = errStopped
		}
	}
	status := kernelring.StatusOf(err)
	for i := range uint64(commands.count) {
		r.memory.Complete(commands.first+i, status)
	}
}
