// Package rdma is the transport over InfiniBand and RoCE NICs, through libibverbs.
//
// The library is loaded when an agent starts, so a program builds without its headers and runs on hosts that lack it.
// Then the agent uses its other transports and tells each peer why, or fails to start if it has none.
//
// An agent with this transport registers each region once, and gives each share remote keys that cover exactly its
// bytes. NICs then read and write zero-copy, with no work by the owner. A share of many scattered pieces, and pieces
// that are very small, are copied through a ring at each end instead: see [ferry.Share.Fallback] and
// [ferry.Request.Fallback].
//
// [ferry.Config.TLS] admits peers as usual, but does not encrypt RDMA traffic.
package rdma

import (
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/verbs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

// Options choose the NICs. The zero value suits most hosts.
type Options struct {
	// Devices names up to 64, as "mlx5_0" or with a port as "mlx5_0:2". A copy uses those that are nearest to its
	// memory, and others if they fail. The default is every active port of the fastest kind.
	Devices []string
	// GIDIndex picks the address that each port uses, as in new(3). The default prefers RoCE v2 and a routable
	// address.
	GIDIndex *int
	// TrafficClass, on RoCE, and ServiceLevel mark packets for the network's priorities. On RoCE v2 the default class
	// is the port's own, or else 106 (DSCP 26), as in UCX.
	TrafficClass, ServiceLevel uint8
	// BestEffort has a TrafficClass of zero mean class 0, and not the default.
	BestEffort bool
	// Queues is how many data queues join each pair of NICs in use, from 1, the default, to 8. More can fill a faster
	// NIC, and take more paths through the network. Two agents use the larger of their numbers.
	Queues int
}

// New returns the transport, for [ferry.Config.Transports]. Its path is "rdma".
func New(opts Options) (t ferry.Transport) {
	options := verbs.Options{Devices: slices.Clone(opts.Devices), GID: -1, TrafficClass: opts.TrafficClass, BestEffort: opts.BestEffort, ServiceLevel: opts.ServiceLevel}
	if opts.GIDIndex != nil {
		options.GID = *opts.GIDIndex
	}
	hook.Point(&t, rails.NewWithQueues("rdma", func(netip.Addr) ([]nic.Device, error) { return verbs.Open(options) }, opts.Queues))
	return t
}
