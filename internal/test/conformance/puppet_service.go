package conformance

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Args is the argument of every method of Service.
type Args struct {
	Target, Share string
	Seed          byte
	Size          int
	Write         bool
	TTL           time.Duration
}

// Service is the helper's end. It is exported for net/rpc, and the methods of Helper explain it.
type Service struct {
	t        testing.TB
	harness  Harness
	agent    *ferry.Agent
	shared   buffer
	share    *ferry.Share
	copyLoop <-chan error
}

// Listen starts the agent, which never gives up on a peer.
func (s *Service) Listen(o Args, ticket *string) (err error) {
	config := s.harness.Config()
	config.PeerTimeout = time.Hour
	if o.Target != "" {
		config.Listen = o.Target
	}
	s.agent, err = ferry.NewAgent("helper", config)
	if err == nil {
		*ticket = s.agent.Ticket()
	}
	return err
}

// Share shares a new buffer.
func (s *Service) Share(o Args, _ *string) (err error) {
	s.shared = s.harness.newBuffer(s.t, s.agent, Noise(o.Seed, o.Size))
	s.share, err = s.agent.Share(s.shared.All(), ferry.ShareOptions{Name: o.Share, Access: ferry.Read | ferry.Write, Mappable: s.harness.Mappable})
	return err
}

// Renew renews its share.
func (s *Service) Renew(o Args, _ *string) error { return s.share.Renew(o.TTL) }

// Verify checks the latest buffer that was shared.
func (s *Service) Verify(o Args, _ *string) error { return verify(s.shared, o.Seed) }

func verify(b buffer, seed byte) error {
	if !bytes.Equal(b.content(), Noise(seed, int(b.Size()))) {
		return errors.New("the helper has the wrong bytes")
	}
	return nil
}

// NextNotification waits for one.
func (s *Service) NextNotification(_ Args, text *string) error {
	notification, err := s.agent.NextNotification(context.Background())
	*text = string(notification.Data)
	return err
}

// StartCopyLoop starts to copy.
func (s *Service) StartCopyLoop(o Args, _ *string) error {
	ctx := context.Background()
	remote := Must(Must(s.agent.Connect(ctx, o.Target)).Open(ctx, o.Share))
	local := s.harness.newBuffer(s.t, s.agent, Noise(o.Seed, int(remote.Size())))
	once := func() error {
		if o.Write {
			return s.agent.Copy(ctx, remote.All(), local.All(), noOptions)
		}
		if err := s.agent.Copy(ctx, local.All(), remote.All(), noOptions); err != nil {
			return err
		}
		return verify(local, o.Seed)
	}
	if err := once(); err != nil {
		return err
	}
	s.copyLoop = Begin(func() (err error) {
		for deadline := time.Now().Add(Patience); err == nil && time.Now().Before(deadline); {
			err = once()
		}
		return err
	})
	return nil
}

// WaitCopyLoop waits for the copy loop to end.
func (s *Service) WaitCopyLoop(_ Args, text *string) error {
	if err := <-s.copyLoop; err != nil {
		*text = err.Error()
	}
	return nil
}
