//go:build !linux

package tcp

import "net"

func newSocket(conn net.Conn) socket { return newGenericSocket(conn) }
