package rails

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A keepaliveConn is the TCP connection that set a link up. It shows at once that the peer has died, which a NIC finds
// out only by sending, and slowly. It is closed with the last lane.
type keepaliveConn struct {
	conn    net.Conn
	onClose func()
	refs    atomic.Int32
	hungUp  atomic.Bool
	reader  sync.WaitGroup

	// closeBy is when lanes stop waiting for their last frames to leave. They close one after another.
	closeBy time.Time
}

func (k *keepaliveConn) ref() { k.refs.Add(1) }

func (k *keepaliveConn) unref() {
	if k.refs.Add(-1) == 0 {
		_ = k.conn.Close()
		k.reader.Wait()
		k.onClose()
	}
}

func (k *keepaliveConn) watch(lanes []*lane) {
	k.reader.Go(func() {
		_, _ = k.conn.Read(make([]byte, 1)) // nothing is ever sent
		k.hungUp.Store(true)
		for _, l := range lanes {
			signal(l.wake)
		}
	})
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
