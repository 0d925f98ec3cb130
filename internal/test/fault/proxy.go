// Package fault makes things go wrong from the outside, for tests and the soak: on the network, in
// system calls and in whole processes. No part of Ferry has a branch for it.
package fault

import (
	"bytes"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Any stands for every connection.
	Any = -1
	// recorded is how much of each direction of a connection is kept.
	recorded = 16 << 10
)

type buffer [64 << 10]byte

// buffers are reused, since the soak makes hundreds of connections a second.
var buffers = sync.Pool{New: func() any { return new(buffer) }}

// A Proxy is a port forward on loopback that can delay, stall, cut and reset its connections. It
// numbers them from 0 as they come.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	to      string
	flows   []*flow
	budget  int // bytes that may still pass, or -1 for any number
	passed  int
	// whenSpent runs once the budget is gone. Without it the connections stall.
	whenSpent func()
	trap      []byte // or nil
}

// A flow is one forwarded connection.
type flow struct {
	ends    [2]*net.TCPConn // to the dialer, and to the acceptor
	sent    [2][]byte       // the start of what came from each
	delay   time.Duration
	held    bool
	waiting [2]bool // bytes from each end are held back
	ended   bool
}

// NewProxy forwards a new port to the given address.
func NewProxy(to string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return Forward(listener, to), nil
}

// Forward is NewProxy for a TCP listener that exists, perhaps in another network namespace.
func Forward(listener net.Listener, to string) *Proxy {
	p := &Proxy{listener: listener, to: to, budget: -1}
	p.changed.L = &p.mu
	p.running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			p.forward(near.(*net.TCPConn))
		}
		p.Reset(Any)
	})
	return p
}

// Addr returns the address to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Reroute returns the ticket of the agent behind the proxy, with the proxy's address for its own.
func (p *Proxy) Reroute(ticket string) string {
	return strings.Replace(ticket, p.target(), p.Addr(), 1)
}

// SetTarget changes where new connections go. It is for an agent that advertises its proxy, which has to come first.
func (p *Proxy) SetTarget(to string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.to = to
}

func (p *Proxy) target() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.to
}

// Close stops listening, resets every connection and waits for them.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.running.Wait()
}

func (p *Proxy) forward(near *net.TCPConn) {
	far, err := net.Dial("tcp", p.target())
	if err != nil {
		_ = near.Close()
		return
	}
	f := &flow{ends: [2]*net.TCPConn{near, far.(*net.TCPConn)}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flows = append(p.flows, f)
	p.running.Go(func() {
		var back sync.WaitGroup
		back.Go(func() { p.pipe(f, 1) })
		p.pipe(f, 0)
		back.Wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		f.close()
	})
}

func (p *Proxy) pipe(f *flow, side int) {
	from, to := f.ends[side], f.ends[1-side]
	defer func() {
		p.awaitRelease(f)
		_ = to.CloseWrite()
	}()
	buffer := buffers.Get().(*buffer)
	defer buffers.Put(buffer)
	for {
		n, err := from.Read(buffer[:])
		for rest := buffer[:n]; len(rest) > 0 && err == nil; {
			part, delay, then := p.admit(f, side, rest)
			time.Sleep(delay)
			_, err = to.Write(part)
			rest = rest[len(part):]
			if then != nil {
				then()
			}
		}
		if err != nil {
			return
		}
	}
}

// awaitRelease holds a connection's end back, as its bytes are.
func (p *Proxy) awaitRelease(f *flow) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f.held && !f.ended {
		p.changed.Wait()
	}
}

// admit waits until some of data may pass, and returns that part, and what to do before and after it.
func (p *Proxy) admit(f *flow, side int, data []byte) (part []byte, delay time.Duration, then func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trap != nil && bytes.Contains(data, p.trap) {
		p.trap, f.held = nil, true
	}
	for (p.budget == 0 || f.held) && !f.ended {
		f.waiting[side] = true
		p.changed.Wait()
	}
	f.waiting[side] = false
	if f.ended {
		return data, 0, nil // the write will fail
	}
	if p.budget > 0 {
		data = data[:min(len(data), p.budget)]
		p.budget -= len(data)
		if p.budget == 0 {
			then = p.whenSpent
		}
	}
	p.passed += len(data)
	f.sent[side] = append(f.sent[side], data[:min(len(data), recorded-len(f.sent[side]))]...)
	return data, f.delay, then
}

func (f *flow) close() {
	f.ended = true
	for _, end := range f.ends {
		_ = end.Close()
	}
}

// change alters one connection, or with Any those that there are now.
func (p *Proxy) change(connection int, alter func(*flow)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, f := range p.flows {
		if connection == Any || connection == i {
			alter(f)
		}
	}
	p.changed.Broadcast()
}

// Delay holds each batch of bytes on a connection back for d.
func (p *Proxy) Delay(connection int, d time.Duration) {
	p.change(connection, func(f *flow) { f.delay = d })
}

// Hold passes nothing on a connection, not even its end, until Release or Resume.
func (p *Proxy) Hold(connection int) { p.change(connection, func(f *flow) { f.held = true }) }

// HoldAt is Hold for the next connection on which text is about to pass.
func (p *Proxy) HoldAt(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = []byte(text)
}

// Release undoes Hold.
func (p *Proxy) Release(connection int) { p.change(connection, func(f *flow) { f.held = false }) }

// Cut closes a connection in the orderly way, and drops what was held back.
func (p *Proxy) Cut(connection int) { p.change(connection, (*flow).close) }

// Reset is Cut with a TCP reset.
func (p *Proxy) Reset(connection int) {
	p.change(connection, func(f *flow) {
		for _, end := range f.ends {
			_ = end.SetLinger(0)
		}
		f.close()
	})
}

// ResetDialer resets only the dialer's end of a held connection. The acceptor knows nothing of it, and gets
// what was held back on Release.
func (p *Proxy) ResetDialer(connection int) {
	p.change(connection, func(f *flow) {
		_ = f.ends[0].SetLinger(0)
		_ = f.ends[0].Close()
	})
}

// StallAfter lets n more bytes pass, counting all connections and both directions, and then none.
func (p *Proxy) StallAfter(n int) { p.After(n, nil) }

// After is StallAfter for an n above zero, and calls then once those bytes have passed.
func (p *Proxy) After(n int, then func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget, p.whenSpent = n, then
	p.changed.Broadcast()
}

// Resume ends every stall, hold and delay.
func (p *Proxy) Resume() {
	p.change(Any, func(f *flow) { f.held, f.delay = false, 0 })
	p.StallAfter(-1)
}

// Stalled reports whether the bytes of StallAfter have all passed.
func (p *Proxy) Stalled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.budget == 0
}

// Holding reports whether bytes from the dialer are being held back on a connection.
func (p *Proxy) Holding(connection int) (holding bool) {
	p.change(connection, func(f *flow) { holding = holding || f.waiting[0] })
	return holding
}

// Connections returns how many there have been.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.flows)
}

// Forget drops the connections that have ended, numbers the others from 0 again, and returns how many they are.
func (p *Proxy) Forget() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flows = slices.DeleteFunc(p.flows, func(f *flow) bool { return f.ended })
	return len(p.flows)
}

// Passed returns the bytes that have passed.
func (p *Proxy) Passed() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.passed
}

// Dialed returns the first 16 KiB that the dialer sent on a connection.
func (p *Proxy) Dialed(connection int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Clone(p.flows[connection].sent[0])
}

// Saw looks for text in the first 16 KiB of each direction of each connection.
func (p *Proxy) Saw(text []byte) (saw bool) {
	p.change(Any, func(f *flow) { saw = saw || bytes.Contains(f.sent[0], text) || bytes.Contains(f.sent[1], text) })
	return saw
}
