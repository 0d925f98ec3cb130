package weights

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const maxBlob = 256 << 20

// A blob is a value that peers can read, as a share of its JSON. The zero value shares nothing.
type blob struct{ region *ferry.Region }

// set replaces the value. A peer that reads it at that moment gets an error.
func (b *blob) set(agent *ferry.Agent, name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return b.share(agent, name, encoded)
}

// share replaces the value by some bytes, which it does not copy.
func (b *blob) share(agent *ferry.Agent, name string, bytes []byte) error {
	region, err := agent.Register(bytes)
	if err != nil {
		return err
	}
	b.close()
	b.region = region
	_, err = agent.Share(region.All(), ferry.ShareOptions{Name: name, Access: ferry.Read})
	return err
}

func (b *blob) close() {
	if b.region != nil {
		_ = b.region.Close() // only a store's can fail
		b.region = nil
	}
}

func readBlob(ctx context.Context, agent *ferry.Agent, peer *ferry.Peer, name string, value any) error {
	remote, err := peer.Open(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = remote.Close() }() // it is only a handle
	if remote.Size() > maxBlob {
		return errs.New(errs.ErrLimit, "share %q of peer %q has %d bytes, and the most is %d", name, peer.Name(), remote.Size(), maxBlob)
	}
	encoded := make([]byte, remote.Size())
	if err := readInto(ctx, agent, encoded, remote.All()); err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, value); err != nil {
		return fmt.Errorf("share %q of peer %q is malformed: %w", name, peer.Name(), err)
	}
	return nil
}

func readInto(ctx context.Context, agent *ferry.Agent, bytes []byte, src ferry.List) error {
	local, err := agent.Register(bytes)
	if err != nil {
		return err
	}
	return errors.Join(agent.Copy(ctx, local.All(), src, ferry.CopyOptions{}), local.Close())
}
