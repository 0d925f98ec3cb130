package ferry_test

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
)

// A proxy is a port forward on loopback that can hold bytes back and reset its connections.
type proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	changed  sync.Cond
	conns    []*net.TCPConn
	accepted int
	budget   int // bytes that may still pass, or -1 for any number
	seen     bytes.Buffer
}

func newProxy(t *testing.T, to string) *proxy {
	p := &proxy{listener: must(net.Listen("tcp", "127.0.0.1:0")), budget: -1}
	p.changed.L = &p.mu
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		for {
			near, err := p.listener.Accept()
			if err != nil {
				return
			}
			p.forward(near.(*net.TCPConn), to)
		}
	}()
	t.Cleanup(func() {
		_ = p.listener.Close()
		<-accepting
		p.reset()
		p.running.Wait()
	})
	return p
}

// newProxiedPair connects two agents over TCP through a proxy, by swapping the address in the ticket.
func newProxiedPair(t *testing.T, config ferry.Config) (*pair, *proxy) {
	config.Transports = tcpOnly().Transports
	p := &pair{t: t, ctx: testContext(t), path: "tcp", owner: newAgent(t, "owner", config), initiator: newAgent(t, "initiator", config)}
	forward := newProxy(t, p.owner.Addr())
	p.peer = must(p.initiator.Connect(p.ctx, strings.Replace(p.owner.Ticket(), p.owner.Addr(), forward.address(), 1)))
	return p, forward
}

func (p *proxy) address() string { return p.listener.Addr().String() }

func (p *proxy) forward(near *net.TCPConn, to string) {
	far, err := net.Dial("tcp", to)
	if err != nil {
		_ = near.Close()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	p.conns = append(p.conns, near, far.(*net.TCPConn))
	p.running.Go(func() { p.pipe(near, far.(*net.TCPConn)) })
	p.running.Go(func() { p.pipe(far.(*net.TCPConn), near) })
}

func (p *proxy) pipe(from, to *net.TCPConn) {
	defer func() { _ = to.CloseWrite() }()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		for rest := buffer[:n]; len(rest) > 0 && err == nil; {
			part := p.admit(rest)
			_, err = to.Write(part)
			rest = rest[len(part):]
		}
		if err != nil {
			return
		}
	}
}

// admit waits until some of data may pass, and returns that part.
func (p *proxy) admit(data []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.budget == 0 {
		p.changed.Wait()
	}
	if p.budget > 0 {
		data = data[:min(len(data), p.budget)]
		p.budget -= len(data)
	}
	if p.seen.Len() < 1<<20 {
		p.seen.Write(data)
	}
	return data
}

// stallAfter lets n more bytes pass, in both directions together.
func (p *proxy) stallAfter(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget = n
	p.changed.Broadcast()
}

func (p *proxy) resume() { p.stallAfter(-1) }

func (p *proxy) stalled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.budget == 0
}

// reset cuts every connection, and drops what was held back.
func (p *proxy) reset() {
	p.mu.Lock()
	for _, conn := range p.conns {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
	p.conns = nil
	p.mu.Unlock()
	p.resume()
}

func (p *proxy) connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// saw looks in the first mebibyte that passed.
func (p *proxy) saw(text []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Contains(p.seen.Bytes(), text)
}
