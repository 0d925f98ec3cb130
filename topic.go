package ferry

import (
	"context"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
)

const (
	topicChannel = 3
	maxTopic     = 255 // a message starts with its topic's length, in one byte
)

// topics holds an agent's handlers. One goroutine calls them, from the first Handle until the agent closes.
type topics struct {
	start    sync.Once
	handlers sync.Map // of *func(Notification), by topic
}

// Handle calls handler for each message that a peer sends to the topic by [Peer.Send], until stop is called. It lets a
// library exchange messages on the application's agent, and leave [Agent.NextNotification] to the application.
//
// All of an agent's handlers run on one goroutine, so they must not block. One call may still come after stop. A topic has
// at most 255 bytes, and one that has a handler is [ErrExists].
func (a *Agent) Handle(topic string, handler func(Notification)) (stop func(), err error) {
	if err := checkTopic(topic); err != nil {
		return nil, failed(err, "handle topic %.64q", topic)
	}
	if _, taken := a.topics.handlers.LoadOrStore(topic, &handler); taken {
		return nil, failed(errs.ErrExists, "handle topic %.64q", topic)
	}
	a.topics.start.Do(func() {
		a.impl.OpenChannel(topicChannel)
		go a.topics.dispatch(a.impl)
	})
	return func() { a.topics.handlers.CompareAndDelete(topic, &handler) }, nil
}

// Send is [Peer.Notify] for the peer's handler of a topic: see [Agent.Handle]. The topic, and one byte more, count towards the
// message's size. A message to a topic with no handler is dropped, but Send waits while the peer has never had any handler.
func (p *Peer) Send(ctx context.Context, topic string, msg []byte) error {
	err := checkTopic(topic)
	if err == nil {
		err = p.impl.Notify(ctx, topicChannel, slices.Concat([]byte{byte(len(topic))}, []byte(topic), msg))
	}
	if err != nil {
		return failed(err, "send to topic %.64q of peer %q", topic, p.Name())
	}
	return nil
}

func checkTopic(topic string) error {
	if len(topic) > maxTopic {
		return errs.New(errs.ErrLimit, "a topic of %d bytes is longer than %d", len(topic), maxTopic)
	}
	return nil
}

func (t *topics) dispatch(agent *engine.Agent) {
	for {
		n, err := agent.NextNotification(context.Background(), topicChannel)
		if err != nil {
			return // the agent has closed
		}
		if len(n.Data) == 0 || int(n.Data[0]) >= len(n.Data) {
			continue
		}
		end := 1 + int(n.Data[0])
		if handler, ok := t.handlers.Load(string(n.Data[1:end])); ok {
			(*handler.(*func(Notification)))(Notification{peerOf(n.From), n.Data[end:]})
		}
	}
}
