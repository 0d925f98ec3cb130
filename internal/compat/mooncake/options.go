package mooncake

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// These are Mooncake's.
const (
	defaultTimeout, minTimeout     = 30, 5 // in seconds
	defaultMinPort, defaultMaxPort = 15000, 17000
)

// Options are the arguments of TransferEngine.initialize that have an effect.
type Options struct {
	// Host is this one's name or address, and may have a port, which is ignored.
	Host string
	// Devices is a list of the RDMA devices to use, with commas. If it is empty, all are used.
	Devices string
	Getenv  func(string) string
	Log     io.Writer
}

func (o Options) isLoopback() bool {
	host, _, err := net.SplitHostPort(o.Host)
	if err != nil {
		host = strings.Trim(o.Host, "[]")
	}
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// number reads the first of the variables that is set.
func (o Options) number(otherwise uint16, names ...string) (int, error) {
	for _, name := range names {
		if text := strings.TrimSpace(o.Getenv(name)); text != "" {
			value, err := strconv.ParseUint(text, 10, 16)
			if err != nil {
				return 0, errs.New(errs.ErrRange, "%s is %q, and must be a whole number under 65536", name, text)
			}
			return int(value), nil
		}
	}
	return int(otherwise), nil
}

func (o Options) timeout() (time.Duration, error) {
	seconds, err := o.number(defaultTimeout, "MC_TRANSFER_TIMEOUT")
	return time.Duration(max(seconds, minTimeout)) * time.Second, err
}

// environment gives Ferry's variables the defaults that Mooncake's users expect. It says which of theirs it has ignored.
//
// A write to a silent peer can return only once that peer is lost, so the two timeouts are the same.
func (o Options) environment(timeout time.Duration) (getenv func(name string) string, ignored []string) {
	defaults, ignored := settings.FromMooncake(o.Getenv, o.Devices, settings.Sysfs)
	defaults[settings.PeerTimeout] = timeout.String()
	return settings.WithDefaults(o.Getenv, defaults), ignored
}

// listen listens at the address, and returns the port. If that is 0 or there is no address, it takes one from Mooncake's
// range, which firewalls may have been opened for.
func (o Options) listen(agent *engine.Agent, address string) (int, error) {
	host, port, err := net.SplitHostPort(cmp.Or(address, ":0"))
	if err == nil && port == "0" {
		return o.listenInRange(agent, host)
	}
	if err := agent.Listen(address); err != nil {
		return 0, settings.Blame(err, settings.Listen)
	}
	_, port, _ = net.SplitHostPort(agent.Addr())
	return strconv.Atoi(port)
}

func (o Options) listenInRange(agent *engine.Agent, host string) (int, error) {
	first, badFirst := o.number(defaultMinPort, "MC_MIN_RPC_PORT", "MC_MIN_PRC_PORT")
	last, badLast := o.number(defaultMaxPort, "MC_MAX_RPC_PORT", "MC_MAX_PRC_PORT")
	if err := cmp.Or(badFirst, badLast); err != nil {
		return 0, err
	}
	name := fmt.Sprintf("from MC_MIN_RPC_PORT (%d) to MC_MAX_RPC_PORT (%d)", first, last)
	if first == 0 || first > last {
		return 0, errs.New(errs.ErrRange, "there is no range of ports %s", name)
	}
	// The order is random, so that a restarted engine is unlikely to have the name that peers knew its memory by.
	for _, i := range rand.Perm(last - first + 1) {
		if err := agent.Listen(net.JoinHostPort(host, strconv.Itoa(first+i))); !errors.Is(err, syscall.EADDRINUSE) {
			return first + i, settings.Blame(err, settings.Listen)
		}
	}
	return 0, errs.New(errs.ErrLimit, "every port %s is in use", name)
}
