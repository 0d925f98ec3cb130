package addr

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
)

// unmapTimeout is far more than a running peer needs to unmap.
const unmapTimeout = 2 * time.Second

func (r *Registry) isMappable(e *entry) bool { return r.mapsGPUs && e.region.Device != nil }

// AwaitUnmapped waits for peers to unmap the GPU memory that has been closed since a time on [clock.Now], because the
// caller may free it next, and CUDA forbids that under a mapping.
//
// A frozen peer is given up with a warning. It is no error, since engines deregister in their shutdown, which would stop
// there. The memory may be reused either way: no peer writes through a mapping, and a late read is never confirmed.
func (r *Registry) AwaitUnmapped(since time.Duration) {
	if !mapref.AwaitRunning(since, unmapTimeout) {
		r.log.Warn("a peer has not unmapped deregistered GPU memory, which may be reused but should not be freed until that peer resumes or ends")
	}
}
