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
	// maxLabels is how many that have not been published one peer may wait for.
	maxLabels = 1024
	// maxReplies is how many one peer may leave untaken. Each holds a copy of the metadata.
	maxReplies = 64
)

// The first byte of a message.
const (
	askFetch   = 'F' // a label follows
	askLoad    = 'L' // metadata follows
	askDiscard = 'D' // the sender's, whose RunID follows
)

// A service is what an exchange does for those who fetch.
type service uint8

const (
	servesNothing   service = iota // it only dials
	servesCurrent                  // all the metadata, as it is then
	servesPublished                // what has been published under the label, once it has
)

// An exchange moves metadata between agents that have no channel of their own for it. With a directory, they find
// each other by name. By address they use a desk: a second agent on NIXL's listen port, which shares no memory.
type exchange struct {
	agent   *Agent
	engine  *engine.Agent
	service service
	// errands has a channel that is closed when the latest for that target is over. It is under the agent's lock.
	errands map[string]chan struct{}

	mu        sync.Mutex
	published map[string][]byte
	contacts  map[*engine.Peer]*contact // those who have fetched
	untaken   map[*engine.Peer][]reply
}

// newExchange is called under the agent's lock.
func (a *Agent) newExchange(through *engine.Agent, s service) *exchange {
	x := &exchange{
		agent: a, engine: through, service: s, published: make(map[string][]byte),
		contacts: make(map[*engine.Peer]*contact), errands: make(map[string]chan struct{}),
		untaken: make(map[*engine.Peer][]reply),
	}
	through.OpenChannel(exchangeChannel)
	a.workers.Go(x.serve)
	a.workers.Go(x.watch)
	return x
}

// openDesk admits those who have the agent's secret or a certificate or, if it has neither, callers on this host.
func (a *Agent) openDesk(port int) (*exchange, error) {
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
	desk, err := ferry.NewAgent(a.engine.Name(), config)
	if err != nil {
		return nil, err
	}
	return a.newExchange(hook.Follow(desk), s), nil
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
		note, err := x.engine.NextNotification(x.agent.ctx, exchangeChannel)
		if err != nil {
			return
		}
		if err := x.answer(note.From, note.Data); err != nil {
			x.agent.log.Error("a message about metadata was refused", "peer", note.From.Name(), "cause", err)
		}
	}
}

func (x *exchange) answer(from *engine.Peer, message []byte) error {
	switch {
	case len(message) == 0:
		return errors.New("it is empty")
	case x.service == servesNothing && message[0] != askLoad:
		return errors.New("this agent has no listener")
	case x.agent.engine.Addr() == "":
		return errors.New("this agent has no back end that reaches others")
	case message[0] == askLoad:
		_, err := x.agent.AddRemote(x.agent.ctx, message[1:])
		return err
	case message[0] == askDiscard:
		return x.agent.discard(from.Name(), message[1:])
	case message[0] == askFetch:
		return x.answerFetch(from, string(message[1:]))
	}
	return errors.New("its kind is unknown")
}

func (x *exchange) answerFetch(from *engine.Peer, label string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.review()
	if len(x.untaken[from]) >= maxReplies {
		return errors.New("it has not taken the earlier replies")
	}
	c := x.meet(from)
	if x.published[label] == nil && (len(c.awaited) >= maxLabels || len(label) > wire.MaxName) {
		return errors.New("it waits for too many labels, or too long a one")
	}
	c.awaited[label] = true
	x.catchUp(from)
	return nil
}
