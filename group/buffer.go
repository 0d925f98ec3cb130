package group

import (
	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// A Buffer is where a message or a window lies. It is only bytes: the two ends of a message need not have the
// same type or the same pieces. The zero value is empty.
type Buffer struct{ impl tagged.Buffer }

// Slice returns a buffer of the memory of s, which need not be registered. See
// [PinPolicy] for what that costs on RDMA NICs.
func Slice[T Number](s []T) Buffer { return Buffer{tagged.OfMemory(bytesOf(s))} }

// List returns a buffer of the pieces of l, end to end. They may lie in the memory and stores of any agent of
// this process, but not in a peer's share. An object can be sent from, but not received into.
func List(l ferry.List) Buffer {
	if impl := hook.Follow(l); impl != nil {
		return Buffer{tagged.OfList(impl)}
	}
	return Buffer{}
}
