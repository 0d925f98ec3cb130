package conn

import (
	"context"
	"errors"
	"net"
	"runtime"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An agent's beacon is an abstract Unix socket that receives nothing. A dialer that cannot find it knows, with no round
// trip, that it is on another host or in another network namespace.

func beaconName(instance wire.InstanceID) string { return "@ferry-beacon-" + instance.SocketID() }

// openBeacon returns nil if it fails. Dialers then find out by trying each transport.
func openBeacon(instance wire.InstanceID) *net.UnixConn {
	if runtime.GOOS != "linux" {
		return nil
	}
	beacon, err := clofork.ListenUnixgram(beaconName(instance))
	if err != nil {
		return nil
	}
	_ = beacon.CloseRead() // otherwise the kernel would queue a few datagrams, which does no harm
	return beacon
}

// isNearby is false only if the acceptor's Unix sockets are surely out of reach.
func (o *Outgoing) isNearby(ctx context.Context) bool {
	dir := o.manager.socketDir
	if !o.offered.Beacon || runtime.GOOS != "linux" || (dir != "" && !dir.Lacks(o.ID.Instance.SocketID())) {
		return true
	}
	found, err := clofork.Dialer{}.DialContext(ctx, "unixgram", beaconName(o.ID.Instance))
	if err == nil {
		_ = found.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED)
}
