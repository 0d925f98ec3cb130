package kernel

import (
	"bytes"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// A Handle is a ferry_kernel_handle: the name by which one ring's kernels know a region, a request or a signal. None is zero, and
// a ring gives none out twice.
type Handle uint32

// prepared is a request that kernels may start.
type prepared struct {
	request *engine.Request
	notify  []byte
}

// AddRegion lets kernels copy to and from a region, which is the agent's own or a peer's. Once the region is closed, those
// commands give FERRY_CLOSED.
func (r *Ring) AddRegion(region *ferry.Region) (Handle, error) {
	h, err := r.add(hook.Follow(region.All()).Regions()[0])
	return h, failed(err, "add a region to a ring")
}

// AddRequest lets kernels start a request, which nobody else may start meanwhile. Unless notify is nil, each transfer
// sends a copy of it: see [ferry.CopyOptions].
func (r *Ring) AddRequest(request *ferry.Request, notify []byte) (Handle, error) {
	h, err := r.add(&prepared{request: hook.Follow(request), notify: bytes.Clone(notify)})
	return h, failed(err, "add a request to a ring")
}

func (r *Ring) add(object any) (Handle, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx.Err() != nil:
		return 0, errStopped
	case r.lastHandle == kernelring.FirstSignal-1:
		return 0, errs.New(errs.ErrLimit, "it has given out %d handles", r.lastHandle)
	}
	r.lastHandle++
	r.objects[r.lastHandle] = object
	return r.lastHandle, nil
}

// Remove takes back the handle of a region or a request, so that later commands with it give FERRY_BAD_HANDLE. Those that are under
// way go on. Any other handle is [ferry.ErrNotFound]: a signal lasts as long as its ring.
func (r *Ring) Remove(h Handle) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.objects[h].(type) {
	case nil, *remoteSignal:
		return failed(errs.New(errs.ErrNotFound, "the ring has no such region or request"), "remove handle %d", h)
	}
	delete(r.objects, h)
	return nil
}

// lookUp is called under the ring's lock.
func lookUp[T any](r *Ring, h uint32, what string) (T, error) {
	object, ok := r.objects[Handle(h)].(T)
	if !ok {
		return object, errs.New(kernelring.ErrBadHandle, "%d is not the handle of %s", h, what)
	}
	return object, nil
}
