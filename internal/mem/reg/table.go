package reg

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
)

var errNotMemory = errors.New("a store is not memory that a NIC can reach")

// A Table registers one agent's regions with its NICs, and makes and revokes the remote keys of its shares.
// The zero value has no NICs and registers nothing. It is safe for concurrent use.
type Table struct {
	rails    Rails
	groups   []*nicGroup
	everyNIC atomic.Bool
	logger   *slog.Logger
	// revoking keeps a NIC from giving a revoked key to a new share before the key's holders have had their queues reset.
	revoking sync.RWMutex
}

// Init gives the table each transport's NICs, which the caller still owns. It comes before any other use.
func (t *Table) Init(logger *slog.Logger, byTransport ...Rails) {
	t.logger = logger
	for _, rails := range byTransport {
		if len(rails) > 0 {
			t.groups, t.rails = append(t.groups, newNICGroup(rails, len(t.rails))), append(t.rails, rails...)
		}
	}
}

// UseEveryNIC has later regions registered with them all. It is for an agent whose links have one lane, on any NIC.
func (t *Table) UseEveryNIC() { t.everyNIC.Store(true) }

// HasNICs reports whether there is anything to register with.
func (t *Table) HasNICs() bool { return len(t.rails) > 0 }

// NIC returns the device of a rail.
func (t *Table) NIC(rail int) nic.Device { return t.rails[rail] }

// Register registers a region with its nearest NICs and a spare, for the agent's own operations. It sets either
// r.Registration or r.Unregistered. It fails only at the locked-memory limit: memory that every NIC refuses for another
// reason, such as a file's mapping, is copied through the ring.
func (t *Table) Register(r *region.Region) error {
	switch {
	case !t.HasNICs():
		return nil
	case r.Kind != region.Host && r.Device == nil:
		r.Unregistered = errNotMemory
		return nil
	case r.Size == 0:
		r.Registration = new(region.Registration)
		return nil
	case r.Device != nil:
		t.registerGPU(r)
		return nil
	}
	err := t.place(r, region.Exposure{Memory: nic.Memory{Address: hostmem.Address(r.Memory), Size: r.Size}})
	if err != nil && !errors.Is(err, errs.ErrLimit) {
		r.Unregistered = fmt.Errorf("a region could not be registered with a NIC: %w", err)
		t.logger.Warn("a region will be copied through the ring", "bytes", r.Size, "reason", err)
		return nil
	}
	return err
}

// registerGPU never fails. Registering is the probe for GPUDirect RDMA, and a region that fails it is staged.
func (t *Table) registerGPU(r *region.Region) {
	exposure, err := r.Device.Expose()
	if err == nil {
		err = t.place(r, exposure)
	}
	if err != nil {
		r.Unregistered = fmt.Errorf("NICs cannot reach the GPU's memory: %w", err)
		t.logger.Warn("a region will be staged", "bytes", r.Size, "reason", r.Unregistered)
	}
}

// Deregister undoes Register, once no NIC is using the region.
func (t *Table) Deregister(r *region.Region) error {
	if r.Registration == nil {
		return nil
	}
	return r.Registration.Deregister()
}
