package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry"
)

const (
	agentName  = "ferry doctor"
	sampleSize = 1 << 20
	blockSize  = 64 << 10
	verified   = "wrote 1 MiB, read it back and compared it"
)

var errWrongBytes = errors.New("the bytes that arrived are not those that were sent")

// roundTrip copies random bytes to a region of sampleSize and back again, and
// compares them. The blocks are out of order, so that they make a batch.
func roundTrip(ctx context.Context, agent *ferry.Agent, remote *ferry.Region) error {
	local, err := agent.Alloc(2 * sampleSize)
	if err != nil {
		return err
	}
	defer local.Close() //nolint:errcheck // only memory
	sent, received := local.Bytes()[:sampleSize], local.Bytes()[sampleSize:]
	rand.Read(sent)

	order := make([]int, sampleSize/blockSize)
	for i := range order {
		order[i] = i
	}
	slices.Reverse(order)
	blocks := remote.Blocks(blockSize).Pick(order)
	if err := agent.Copy(ctx, blocks, local.Range(0, sampleSize), ferry.CopyOptions{}); err != nil {
		return err
	}
	if err := agent.Copy(ctx, local.Range(sampleSize, sampleSize), blocks, ferry.CopyOptions{}); err != nil {
		return err
	}
	if !bytes.Equal(sent, received) {
		return errWrongBytes
	}
	return nil
}

// throughShare has the owner share memory, and the initiator reach it at target
// and copy to and from it. The fallback is why the owner's NICs, if it has any,
// had no remote keys for it.
func throughShare(ctx context.Context, initiator, owner *ferry.Agent, target string) (fallback, err error) {
	memory, err := owner.Alloc(sampleSize)
	if err != nil {
		return nil, err
	}
	share, err := owner.Share(memory.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write})
	if err != nil {
		return nil, err
	}
	peer, err := initiator.Connect(ctx, target)
	if err != nil {
		return nil, err
	}
	remote, err := peer.Open(ctx, share.Name())
	if err != nil {
		return nil, err
	}
	return share.Fallback(), roundTrip(ctx, initiator, remote)
}
