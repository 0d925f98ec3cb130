package tcp

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/transport"
)

func healthOf(conn *net.TCPConn) (health transport.Health) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return health
	}
	_ = raw.Control(func(fd uintptr) { // it fails once the lane is closed
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			health.Quiet = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
			health.Timeouts = int(max(info.Retransmits, info.Probes)) // it probes if it cannot send at all
			health.Carried = info.Bytes_acked + info.Bytes_received
		}
	})
	return health
}
