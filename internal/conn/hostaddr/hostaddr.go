// Package hostaddr reads hosts and addresses as people type them, and chooses those that a listener advertises.
package hostaddr

import (
	"net"
	"strconv"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Of returns the given addresses, with the listener's port where they have none. If none is given, it returns
// the listener's own or, if that is every interface, this host's.
func Of(listener net.Addr, given []string) (addresses []string, err error) {
	bound := listener.(*net.TCPAddr)
	if len(given) > wire.MaxAddresses {
		return nil, errs.InField("Advertise", errs.New(errs.ErrLimit, "%d addresses to advertise are more than %d", len(given), wire.MaxAddresses))
	}
	for _, text := range given {
		host, port, err := Split(text)
		if err != nil {
			return nil, err
		}
		if port == 0 {
			port = uint16(bound.Port)
		}
		addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	switch {
	case addresses != nil:
		return addresses, nil
	case !bound.IP.IsUnspecified():
		return []string{bound.String()}, nil
	}
	choices, err := localInterfaces()
	if err != nil {
		return nil, err
	}
	return reachable(choices, uint16(bound.Port)), nil
}
