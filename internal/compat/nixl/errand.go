package nixl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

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
