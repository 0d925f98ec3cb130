//go:build !linux

package tcp

import "net"

func newPlainSocket(conn net.Conn) socket { return newGenericSocket(conn) }
