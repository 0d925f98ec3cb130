package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/ucp"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/transport/ucx"
)

// ucx leaves the choice of NICs to UCX, and keeps its TCP on loopback unless the settings name an interface.
func (ch *checker) ucx(ctx context.Context) Result {
	options := ch.Settings.UCXOptions()
	devices, err := listDevices(func() ([]nic.Device, error) {
		return ucp.Open(ucp.Options{Devices: options.Devices, Listen: netip.IPv6Loopback()})
	})
	if err != nil {
		return absent(err, "For --transport ucx, install libucp.so.0 of UCX 1.19 or later where the loader finds it. "+
			settings.UCXDevices+", UCX_NET_DEVICES and UCX_TLS, if set, must name what ucx_info -d lists.")
	}
	config := ch.Settings.Client(ch.Log)
	config.SocketDir, config.Transports = "", []ferry.Transport{ucx.New(options)}
	_, err = betweenTwoAgents(ctx, config)
	if err == nil {
		return works("UCX %s; between two agents, %s", devices[0].Detail, verified)
	}
	remedy := "UCX_LOG_LEVEL=info makes UCX say what it has chosen, and what has failed."
	if errors.Is(err, ferry.ErrLimit) {
		remedy = raiseLockedMemory
	}
	return warning(fmt.Errorf("UCX %s, but two agents cannot copy through it: %w", devices[0].Detail, err), remedy)
}
