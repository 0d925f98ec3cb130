package softnic

import (
	"bytes"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// A packed key is padding, the target and an end mark, so that one which is cut short is of no use.
const minKeySize, padding, endMark = 16, 0xa5, 0x5a

func packKey(t nic.Target, size int) []byte {
	return slices.Concat(bytes.Repeat([]byte{padding}, max(size-minKeySize, 0)), nic.PackTarget(t, 7), []byte{endMark})
}

// ImportKey returns a handle that only this queue knows, as UCX does.
func (q *queue) ImportKey(packed []byte) (nic.Target, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.peer == 0 || q.queues[q.id] == nil {
		panic("softnic: a key is imported on a queue that is not connected")
	}
	target, err := nic.UnpackTarget(packed[max(len(packed)-minKeySize, 0):], 8)
	target.Key &^= 0xff << 56
	switch most := q.device.options.MaxImports; {
	case err != nil || !bytes.Equal(packed, packKey(target, len(packed))):
		return nic.Target{}, errors.New("a malformed key")
	case most > 0 && len(q.imported) == most:
		return nic.Target{}, errors.New("too many imported keys")
	}
	if q.imported == nil {
		q.imported = make(map[uint64]nic.Target)
	}
	q.serial++
	q.imported[q.serial] = target
	q.counts.Imports++
	q.device.imports++
	return nic.Target{Address: target.Address, Key: q.serial}, nil
}

func (q *queue) ReleaseKey(t nic.Target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if imported, ok := q.imported[t.Key]; !ok || imported.Address != t.Address {
		panic("softnic: a key is released that this queue does not hold")
	}
	if slices.ContainsFunc(q.pending, func(op operation) bool { return op.Key == t.Key }) {
		panic("softnic: a key is released while an operation uses it")
	}
	delete(q.imported, t.Key)
	q.counts.Releases++
	q.device.imports--
}
