package doctor

import (
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func (e *exam) sharedMemory(ctx context.Context) Result {
	config := e.Settings.Client(e.Log)
	config.Transports = []ferry.Transport{ferry.Shm()}
	if _, err := betweenTwoAgents(ctx, config); err != nil {
		return warning(settings.Blame(err, ""), "Allow memfd_create and Unix sockets in the seccomp profile. "+
			socketDirRemedy+" Until then peers on this host use TCP.")
	}
	return works("between two agents, %s", verified)
}

const socketDirRemedy = settings.SocketDir + ", if it is set, must be a writable directory with a short path."

func (e *exam) tcp(ctx context.Context) Result {
	config, note := e.Settings.Server(e.Log), ""
	config.Transports, config.Logger = []ferry.Transport{ferry.TCP()}, e.Settings.Client(e.Log).Logger
	found, err := betweenTwoAgents(ctx, config)
	if errors.Is(err, syscall.EADDRINUSE) { // most likely by the server that is being looked into
		note = "; " + config.Listen + " itself is in use, so a second server cannot have it"
		config.Listen = e.Settings.ListenOnAnyPort()
		found, err = betweenTwoAgents(ctx, config)
	}
	if err != nil {
		return failed(settings.Blame(err, settings.Listen), settings.Listen+" must be an address of this host, with a port that this user may bind, and "+
			settings.Advertise+" a list of hosts. "+socketDirRemedy+" Loopback must be up.")
	}
	if found.address.Addr().IsLoopback() {
		note += "; other hosts cannot reach loopback, so a server needs " + settings.Listen + " or --listen"
	}
	return works("on %v, %s%s", found.address, verified, note)
}

// A trial is a copy between two agents.
type trial struct {
	address netip.AddrPort // where the lender listened
	detour  error          // see borrow
}

// betweenTwoAgents gives the lender that configuration.
func betweenTwoAgents(ctx context.Context, config ferry.Config) (t trial, err error) {
	lender, err := ferry.NewAgent(agentName, config)
	if err != nil {
		return t, err
	}
	defer lender.Close()
	config.Listen, config.Advertise = "", nil
	borrower, err := ferry.NewAgent(agentName, config)
	if err != nil {
		return t, err
	}
	defer borrower.Close()

	// The advertised addresses may lead to a real server, or work only from outside.
	ticket, err := wire.ParseTicket(lender.Ticket())
	if err != nil {
		return t, err
	}
	t.address, err = netip.ParseAddrPort(lender.Addr())
	if err != nil {
		return t, err
	}
	ticket.Addresses = []string{t.address.String()}
	if t.address.Addr().IsUnspecified() {
		ticket.Addresses[0] = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), t.address.Port()).String()
	}
	t.detour, err = borrow(ctx, borrower, lender, ticket.Encode())
	return t, err
}
