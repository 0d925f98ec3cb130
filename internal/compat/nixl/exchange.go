package nixl

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	exchangeChannel = 2
	// maxLabels is how many unpublished labels one peer may wait for.
	maxLabels = 1024
	// maxReplies is how many replies one peer may leave unacknowledged. Each holds a copy of the metadata.
	maxReplies = 64
)

// The first byte of a message.
const (
	msgFetch      = 'F' // a label follows
	msgLoad       = 'L' // metadata follows
	msgInvalidate = 'D' // the sender's instance ID follows
)

// A service is how an exchange answers a fetch.
type service uint8

const (
	servesNothing   service = iota // it only dials
	servesCurrent                  // all the current metadata
	servesPublished                // the metadata under the label, once that is published
)

// An exchange moves metadata between agents that have no channel of their own for it. With a directory, they find
// each other by name. By address they use a listener: a second agent on NIXL's listen port, which shares no memory.
type exchange struct {
	agent   *Agent
	engine  *engine.Agent
	service service
	// lastRequest has a channel for each target, which is closed when the latest request to it ends. The agent's lock
	// guards it.
	lastRequest map[string]chan struct{}

	mu             sync.Mutex
	published      map[string][]byte
	subscribers    map[*engine.Peer]*subscriber
	unacknowledged map[*engine.Peer][]reply
}

// newExchange is called under the agent's lock.
func (a *Agent) newExchange(via *engine.Agent, s service) *exchange {
	x := &exchange{
		agent: a, engine: via, service: s, published: make(map[string][]byte),
		subscribers: make(map[*engine.Peer]*subscriber), lastRequest: make(map[string]chan struct{}),
		unacknowledged: make(map[*engine.Peer][]reply),
	}
	via.OpenChannel(exchangeChannel)
	a.workers.Go(x.serve)
	a.workers.Go(x.watch)
	return x
}

// startListener admits callers with the agent's secret or a certificate or, if it has neither, those on this host.
func (a *Agent) startListener(port int) (*exchange, error) {
	s, config := servesNothing, ferry.Config{
		Listen: engine.NoListen, Secret: a.config.Secret, TLS: a.config.TLS, Encryption: a.config.Encryption,
		Transports: []ferry.Transport{ferry.TCP()}, PeerTimeout: a.config.PeerTimeout, Logger: a.config.Logger,
	}
	if port != NoListener {
		host, _, _ := net.SplitHostPort(a.config.Listen)
		config.Listen, s = net.JoinHostPort(host, strconv.Itoa(port)), servesCurrent
	}
	if len(config.Secret) == 0 && config.TLS == nil {
		config.Secret = []byte(handshake.NoSecret)
	}
	listener, err := ferry.NewAgent(a.engine.Name(), config)
	if err != nil {
		return nil, err
	}
	return a.newExchange(hook.Follow(listener), s), nil
}

func (x *exchange) call(ctx context.Context, target string, message []byte) error {
	peer, err := x.engine.Connect(ctx, target)
	if err != nil {
		return err
	}
	return peer.Notify(ctx, exchangeChannel, message)
}

func (x *exchange) serve() {
	for {
		notification, err := x.engine.NextNotification(x.agent.ctx, exchangeChannel)
		if err != nil {
			return
		}
		if err := x.handle(notification.From, notification.Data); err != nil {
			x.agent.log.Error("a message about metadata was refused", "peer", notification.From.Name(), "cause", err)
		}
	}
}

func (x *exchange) handle(from *engine.Peer, message []byte) error {
	switch {
	case len(message) == 0:
		return errors.New("it is empty")
	case x.service == servesNothing && message[0] != msgLoad:
		return errors.New("this agent has no listener")
	case x.agent.engine.Addr() == "":
		return errors.New("this agent has no back end that reaches others")
	case message[0] == msgLoad:
		_, err := x.agent.AddRemote(x.agent.ctx, message[1:])
		return err
	case message[0] == msgInvalidate:
		return x.agent.invalidate(from.Name(), message[1:])
	case message[0] == msgFetch:
		return x.handleFetch(from, string(message[1:]))
	}
	return errors.New("its kind is unknown")
}

func (x *exchange) handleFetch(from *engine.Peer, label string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reapReplies()
	if len(x.unacknowledged[from]) >= maxReplies {
		return errors.New("it has not taken the earlier replies")
	}
	c := x.subscribe(from)
	if x.published[label] == nil && (len(c.pendingLabels) >= maxLabels || len(label) > wire.MaxName) {
		return errors.New("it waits for too many labels, or too long a one")
	}
	c.pendingLabels[label] = true
	x.sendPending(from)
	return nil
}
