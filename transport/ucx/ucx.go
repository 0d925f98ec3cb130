// Package ucx is the transport over UCX, for sites where that is what the network has been tuned for.
//
// It loads libucp.so.0, of UCX 1.19 or later, when an agent starts, and follows the UCX_* variables. Both ends are Ferry
// agents. Regions and shares work as in [github.com/ferry-xfer/ferry/transport/rdma], but GPU memory is staged.
//
// UCX encrypts nothing, and its software does not check a peer's addresses, so an admitted peer that does not keep to the
// protocol can reach all of the process's memory. docs/guides/ucx.md says exactly what is exposed.
package ucx

import (
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/ucp"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

// Options choose the NICs.
type Options struct {
	// Devices are UCX's names, such as "mlx5_0:1" or "eth0". The default is UCX_NET_DEVICES. If that names none, it is
	// each RDMA port, and for TCP the interface of [ferry.Config.Listen].
	Devices []string
}

// New returns the transport, for [ferry.Config.Transports]. Its path is "ucx".
func New(opts Options) (t ferry.Transport) {
	devices := slices.Clone(opts.Devices)
	hook.Point(&t, rails.New("ucx", func(listen netip.Addr) ([]nic.Device, error) {
		return ucp.Open(ucp.Options{Devices: devices, Listen: listen})
	}))
	return t
}
