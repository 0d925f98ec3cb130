package stores

import (
	"fmt"
	"io"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store"
)

type Batcher struct{ Disk }

func (b *Batcher) Capabilities() store.Capabilities {
	return store.Capabilities{Self: b, Path: "disk", Batcher: b, MultiStore: b}
}

func (b *Batcher) Move(write bool, pieces []store.Piece) error {
	for _, p := range pieces {
		disk, ok := p.Batcher.(*Batcher) // with MultiStore, it need not be the receiver
		if !ok {
			disk = b // a wrapper has passed the piece on
		}
		move := disk.ReadAt
		if write {
			move = disk.WriteAt
		}
		if _, err := move(p.Memory, p.Offset); err == io.EOF {
			return fmt.Errorf("%w: %s is too short", ferry.ErrRange, disk.Name())
		} else if err != nil {
			return err
		}
	}
	return nil
}
