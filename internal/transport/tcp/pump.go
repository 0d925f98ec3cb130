package tcp

import (
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/race"
)

const (
	// pumpBacklog is how many bytes may wait in each direction before the pump pushes back.
	pumpBacklog = 256 << 10
	// linger bounds how long close waits for the last bytes to leave.
	linger = 50 * time.Millisecond
)

// A pump is the plain twin of the raw socket, for systems other than Linux. Two
// goroutines do the blocking, on private buffers, so they never hold the user's memory.
type pump struct {
	conn           net.Conn
	wake           func()
	writer, others sync.WaitGroup

	mu           sync.Mutex
	drained      sync.Cond // in has room
	filled       sync.Cond // out has bytes
	in           bytes.Buffer
	out, sending []byte
	readErr      error
	wantsRoom    bool
	closed       bool
}

func newPump(conn net.Conn) *pump {
	p := &pump{conn: conn}
	p.drained.L, p.filled.L = &p.mu, &p.mu
	return p
}

func (p *pump) watch(wake func()) {
	// Whoever is woken may poll for more, which only the pump's own goroutines can bring.
	wakeAside := func() {
		defer p.others.Done()
		wake()
	}
	p.wake = func() {
		p.others.Add(1)
		go wakeAside()
	}
	p.others.Go(p.readLoop)
	p.writer.Go(p.writeLoop)
}

// A record holds the most that TLS gives at a time.
type record [16 << 10]byte

var recordPool = sync.Pool{New: func() any { return new(record) }}

func (p *pump) readLoop() {
	small := make([]byte, idleRead)
	var large *record // only while bytes are coming fast
	for stop := false; !stop; {
		room := small
		if large != nil {
			room = large[:]
		}
		n, err := p.conn.Read(room)
		p.mu.Lock()
		p.in.Write(room[:n])
		if n < idleRead && large != nil {
			recordPool.Put(large)
			large = nil
		} else if n == idleRead && large == nil {
			large = recordPool.Get().(*record)
		}
		p.readErr = err
		p.wake()
		for p.in.Len() >= pumpBacklog && !p.closed {
			p.drained.Wait()
		}
		stop = err != nil || p.closed
		p.mu.Unlock()
	}
}

func (p *pump) writeLoop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for failed := false; len(p.out) > 0 || !p.closed; {
		if len(p.out) == 0 {
			p.filled.Wait()
			continue
		}
		batch := p.out
		p.out, p.sending = p.sending[:0], nil
		if p.wantsRoom {
			p.wantsRoom = false
			p.wake()
		}
		p.mu.Unlock()
		if !failed {
			_, err := p.conn.Write(batch)
			failed = err != nil
		}
		p.mu.Lock()
		p.sending = batch
	}
}

func (*pump) mute(bool) {} // its reader has to wake in any case

func (p *pump) read(into [][]byte) (n int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.in.Len() == 0 {
		return 0, p.readErr
	}
	race.BeginCopy()
	for _, piece := range into {
		n += copy(piece, p.in.Next(len(piece)))
	}
	race.EndCopy()
	p.drained.Signal()
	if p.readErr != nil {
		p.wake() // the error's own wake-up has been spent on these bytes
	}
	return n, nil
}

func (p *pump) write(from [][]byte, size int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.out) >= pumpBacklog {
		return 0
	}
	race.BeginCopy()
	for _, piece := range from {
		p.out = append(p.out, piece...)
	}
	race.EndCopy()
	p.filled.Signal()
	return size
}

func (p *pump) writable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.out) < pumpBacklog
}

func (p *pump) wakeWhenWritable() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wantsRoom = len(p.out) >= pumpBacklog
	if !p.wantsRoom {
		p.wake()
	}
}

func (*pump) vectored() bool { return true }

func (p *pump) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.in.Len() == 0 && len(p.out) == 0 {
		p.in, p.out, p.sending = bytes.Buffer{}, nil, nil
	}
}

func (p *pump) close() {
	p.mu.Lock()
	p.closed = true
	p.drained.Signal()
	p.filled.Signal()
	p.mu.Unlock()

	_ = p.conn.SetWriteDeadline(time.Now().Add(linger))
	p.writer.Wait()
	hangUp(p.conn)
	p.others.Wait()
}
