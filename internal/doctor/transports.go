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

func (ch *checker) sharedMemory(ctx context.Context) Result {
	config := ch.Settings.Client(ch.Log)
	config.Transports = []ferry.Transport{ferry.Shm()}
	if _, err := betweenTwoAgents(ctx, config); err != nil {
		return warning(settings.Blame(err, ""), "Allow memfd_create and Unix sockets in the seccomp profile. "+
			socketDirRemedy+" Until then peers on this host use TCP.")
	}
	return works("between two agents, %s", verified)
}

const socketDirRemedy = settings.SocketDir + ", if it is set, must be a writable directory with a short path."

func (ch *checker) tcp(ctx context.Context) Result {
	config, extra := ch.Settings.Server(ch.Log), ""
	config.Transports, config.Logger = []ferry.Transport{ferry.TCP()}, ch.Settings.Client(ch.Log).Logger
	found, err := betweenTwoAgents(ctx, config)
	if errors.Is(err, syscall.EADDRINUSE) { // most likely by the server that is being looked into
		extra = "; " + config.Listen + " itself is in use, so a second server cannot have it"
		config.Listen = ch.Settings.ListenOnAnyPort()
		found, err = betweenTwoAgents(ctx, config)
	}
	if err != nil {
		return failed(settings.Blame(err, settings.Listen), settings.Listen+" must be an address of this host, with a port that this user may bind, and "+
			settings.Advertise+" a list of hosts. "+socketDirRemedy+" Loopback must be up.")
	}
	if found.address.Addr().IsLoopback() {
		extra += "; other hosts cannot reach loopback, so a server needs " + settings.Listen + " or --listen"
	}
	return works("on %v, %s%s", found.address, verified, extra)
}

// A trial is a copy between two agents.
type trial struct {
	address  netip.AddrPort // where the owner listened
	fallback error          // see throughShare
}

// betweenTwoAgents gives the owner that configuration.
func betweenTwoAgents(ctx context.Context, config ferry.Config) (t trial, err error) {
	owner, err := ferry.NewAgent(agentName, config)
	if err != nil {
		return t, err
	}
	defer owner.Close()
	config.Listen, config.Advertise = "", nil
	initiator, err := ferry.NewAgent(agentName, config)
	if err != nil {
		return t, err
	}
	defer initiator.Close()

	// The advertised addresses may lead to a real server, or work only from outside.
	ticket, err := wire.ParseTicket(owner.Ticket())
	if err != nil {
		return t, err
	}
	t.address, err = netip.ParseAddrPort(owner.Addr())
	if err != nil {
		return t, err
	}
	ticket.Addresses = []string{t.address.String()}
	if t.address.Addr().IsUnspecified() {
		ticket.Addresses[0] = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), t.address.Port()).String()
	}
	t.fallback, err = throughShare(ctx, initiator, owner, ticket.Encode())
	return t, err
}
