//go:build !linux

package tcp

import (
	"net"

	"github.com/ferry-xfer/ferry/internal/transport"
)

func healthOf(*net.TCPConn) transport.Health { return transport.Health{} }
