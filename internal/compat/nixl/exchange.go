package nixl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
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

// nameTimeout is how long a metadata request waits for a name to appear. The peer timeout is added, for a stall of
// either side.
const nameTimeout = time.Minute

var errNoDirectory = errs.New(errs.ErrRange, "there is no address, and NIXL_ETCD_ENDPOINTS is not set")

// Send has the agent at an address add the metadata. With no address, it publishes it under the label.
// Like Fetch and Withdraw, it does not wait, and only logs what goes wrong later.
func (a *Agent) Send(address, label string, blob []byte) error {
	if address != "" {
		return a.sendAsync(address, true, append([]byte{msgLoad}, blob...))
	}
	return a.updatePublished(func(x *exchange) { x.published[label] = append([]byte{msgLoad}, blob...) })
}

// Fetch adds the metadata of the agent at an address or, with none, what the named one publishes under the label.
func (a *Agent) Fetch(name, address, label string) error {
	if address != "" {
		return a.sendAsync(address, true, []byte{msgFetch})
	}
	return a.sendAsync(name, false, append([]byte{msgFetch}, label...))
}

// Withdraw makes the agent at an address forget this one. With no address, it unpublishes everything, and all
// subscribers forget this agent.
func (a *Agent) Withdraw(address string) error {
	ticket, err := wire.ParseTicket(a.engine.Ticket())
	if err != nil {
		return err
	}
	message := append([]byte{msgInvalidate}, ticket.Instance[:]...)
	if address != "" {
		return a.sendAsync(address, true, message)
	}
	return a.updatePublished(func(x *exchange) {
		clear(x.published)
		for _, c := range x.subscribers {
			c.invalidation = message
		}
	})
}

// updatePublished changes what is published, and tells the subscribers.
func (a *Agent) updatePublished(change func(*exchange)) error {
	x := a.byName
	if x == nil {
		return errNoDirectory
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reapReplies()
	change(x)
	for peer := range x.subscribers {
		x.sendPending(peer)
	}
	return nil
}

// sendAsync sends a message in the background, after the earlier ones for that target.
func (a *Agent) sendAsync(target string, isAddress bool, message []byte) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() != nil {
		return errClosed
	}
	x := a.byName
	if isAddress {
		if a.byAddress == nil {
			a.byAddress, err = a.startListener(NoListener)
		}
		x = a.byAddress
	} else if x == nil {
		err = errNoDirectory
	}
	if err != nil {
		return err
	}
	earlier, mine := x.lastRequest[target], make(chan struct{})
	x.lastRequest[target] = mine
	ctx, cancel := context.WithTimeout(a.ctx, nameTimeout+a.config.PeerTimeout)
	a.workers.Go(func() {
		defer cancel()
		if earlier != nil {
			<-earlier
		}
		err := x.call(ctx, target, message)
		if isAddress && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
			err = fmt.Errorf("%w; the listener hung up, as one that runs NIXL does, and both sides must run the same", err)
		}
		if err != nil && a.ctx.Err() == nil {
			a.log.Error("metadata could not be exchanged", "with", target, "cause", err)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		close(mine)
		if x.lastRequest[target] == mine {
			delete(x.lastRequest, target)
		}
	})
	return nil
}

// The rest of the exchange serves subscribers. One that is lost gets its pending messages when it comes back. All
// methods below but watch need the exchange's lock.

// A subscriber is a peer that has fetched metadata, with the messages that are pending for it.
type subscriber struct {
	pendingLabels map[string]bool
	invalidation  []byte // or nil
}

// A reply is a message that is not known to have arrived.
type reply struct {
	*engine.Request
	requeue func() // makes it pending again
}

// subscribe returns the peer's subscriber. Adding a new one drops those whose peers cannot come back.
func (x *exchange) subscribe(peer *engine.Peer) *subscriber {
	if x.subscribers[peer] == nil {
		maps.DeleteFunc(x.subscribers, func(p *engine.Peer, _ *subscriber) bool { return !p.MayReturn() })
		x.subscribers[peer] = &subscriber{pendingLabels: make(map[string]bool)}
	}
	return x.subscribers[peer]
}

// watch serves the subscribers that come back.
func (x *exchange) watch() {
	for {
		event, err := x.engine.NextEvent(x.agent.ctx)
		if err != nil {
			return
		}
		if event.Kind == engine.PeerJoined {
			x.mu.Lock()
			x.reapReplies()
			x.sendPending(event.Peer)
			x.mu.Unlock()
		}
	}
}

// reapReplies forgets the replies that have arrived or failed. Those to a peer that was lost are requeued.
func (x *exchange) reapReplies() {
	for peer, sent := range x.unacknowledged {
		x.unacknowledged[peer] = slices.DeleteFunc(sent, func(r reply) bool {
			done, err := r.Poll()
			if errors.Is(err, errs.ErrPeerLost) {
				r.requeue()
			}
			return done
		})
		if len(x.unacknowledged[peer]) == 0 {
			delete(x.unacknowledged, peer)
		}
	}
}

// sendPending sends an invalidation first, since whatever is published is newer.
func (x *exchange) sendPending(peer *engine.Peer) {
	c := x.subscribers[peer]
	if c == nil || peer.Err() != nil {
		return
	}
	if message := c.invalidation; message != nil {
		c.invalidation = nil
		x.post(peer, message, func() { x.subscribe(peer).invalidation = message })
	}
	for _, label := range slices.Collect(maps.Keys(c.pendingLabels)) {
		if message := x.metadataFor(label); message != nil {
			delete(c.pendingLabels, label)
			x.post(peer, message, func() { x.subscribe(peer).pendingLabels[label] = true })
		}
	}
	if x.service == servesCurrent && len(c.pendingLabels) == 0 { // it sends no invalidations
		delete(x.subscribers, peer)
	}
}

// metadataFor returns the answer to a fetch, or nil if there is none yet.
func (x *exchange) metadataFor(label string) []byte {
	if x.service == servesCurrent {
		return append([]byte{msgLoad}, x.agent.Metadata()...)
	}
	return x.published[label]
}

func (x *exchange) post(peer *engine.Peer, message []byte, requeue func()) {
	switch sent, err := peer.StartNotify(x.agent.ctx, exchangeChannel, message); {
	case err == nil:
		x.unacknowledged[peer] = append(x.unacknowledged[peer], reply{sent, requeue})
	case errors.Is(err, errs.ErrPeerLost):
		requeue()
	case peer.Err() == nil:
		x.agent.log.Error("metadata could not be sent", "peer", peer.Name(), "cause", err)
	}
}
