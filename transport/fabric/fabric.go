// Package fabric is the transport over libfabric's reliable datagram endpoints, which AWS's EFA needs.
//
// But for its library, it is package rdma: see [github.com/ferry-xfer/ferry/transport/rdma] for how it is loaded,
// and what it does with regions and shares.
package fabric

import (
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/ofi"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

// Options choose the NICs. The zero value suits EFA.
type Options struct {
	// Provider is libfabric's name, such as "efa" or "verbs;ofi_rxm". The default is the first that has a NIC. One
	// in software, such as "tcp", must be named, and listens on the address in [ferry.Config.Listen].
	Provider string
	// Devices names up to 64 of the provider's domains. A copy uses those that are nearest to its memory, and others
	// if they fail. The default is all.
	Devices []string
}

// New returns the transport, for [ferry.Config.Transports]. Its path is "fabric".
func New(opts Options) (t ferry.Transport) {
	domains := slices.Clone(opts.Devices)
	hook.Point(&t, rails.New("fabric", func(listen netip.Addr) ([]nic.Device, error) {
		return ofi.Open(ofi.Options{Provider: opts.Provider, Domains: domains, Listen: listen})
	}))
	return t
}
