package main

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
)

const mappingSize = maxSize + 1

// A mapping is a file in memory, whose end is taken away under a copy between a
// pair.
type mapping struct {
	*pair
	file   *os.File
	memory []byte
}

func (w *worker) newMapping(r *pair) *mapping {
	file := must(os.CreateTemp("", "ferry-soak"))
	check(errors.Join(os.Remove(file.Name()), file.Truncate(mappingSize)))
	memory := must(unix.Mmap(int(file.Fd()), 0, mappingSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	w.atEnd = append(w.atEnd, func() { check(errors.Join(unix.Munmap(memory), file.Close())) })
	return &mapping{r, file, memory}
}

func (m *mapping) truncate(in injection) time.Duration {
	m.damageUnderCopy(in, func(from int) error { return m.file.Truncate(int64(from)) })
	check(m.file.Truncate(mappingSize))
	return 0
}

func (m *mapping) protect(in injection) time.Duration {
	m.damageUnderCopy(in, func(from int) error { return unix.Mprotect(m.memory[from:], unix.PROT_NONE) })
	check(unix.Mprotect(m.memory, unix.PROT_READ|unix.PROT_WRITE))
	return 0
}

// damageUnderCopy does the damage just after a copy has started. The mapping
// may be either side's, and source or destination.
func (m *mapping) damageUnderCopy(in injection, damage func(from int) error) {
	in.resume()
	side, own, write := in.random.IntN(2), in.random.IntN(2) == 0, in.random.IntN(2) == 0
	e, owner, want := m.ends[side], m.ends[1-side], content(randomKey(), modestSize())
	good := in.random.IntN(len(want)) / os.Getpagesize() * os.Getpagesize()

	dst, src, readable := make([]byte, len(want)), m.memory[:len(want)], len(want)
	if own != write {
		dst, src, readable = src, dst, good
	}
	copy(src, want)
	mine, theirs := dst, src
	if write {
		mine, theirs = src, dst
	}
	local, shared := must(e.agent.Register(mine)), must(owner.agent.Register(theirs))
	share := must(owner.agent.Share(shared.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	remote := must(m.handles[side].Load().peer.Open(e.ctx, share.Name()))
	to, from := local, remote
	if write {
		to, from = remote, local
	}
	request := must(e.agent.Prepare(to.All(), from.All()))

	check(errors.Join(request.Start(e.ctx, ferry.CopyOptions{}), damage(good)))
	if err := request.Wait(); err != nil {
		wantFault(err, own)
	} else if i := mismatch(dst[:readable], want); i >= 0 {
		check(violation(1, "a copy over %s succeeded as its memory was taken away, but byte %d of %d is wrong", e.path, i, len(want)))
	}
	// The first may have outrun the damage, and this one cannot.
	_ = request.Start(e.ctx, ferry.CopyOptions{Notify: []byte(never)}) // Wait has its error too
	wantFault(request.Wait(), own)
	wantFault(owner.await(func(event ferry.Event) bool { return string(event.Notify) == never }).Err, false)
	check(errors.Join(request.Close(), remote.Close(), local.Close(), shared.Close()))
}

func wantFault(err error, own bool) {
	if err == nil || !strings.Contains(err.Error(), "has faulted") || (own && !errors.Is(err, syscall.EFAULT)) {
		check(errors.Join(errors.New("a copy of memory that faults has not failed as it should"), err))
	}
}
