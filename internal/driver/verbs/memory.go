package verbs

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

const rkeySize = 4

type registration struct {
	cleanup
	local  uint32
	remote nic.Target
}

func (r *registration) Local() uint32   { return r.local }
func (r *registration) PackKey() []byte { return nic.PackTarget(r.remote, rkeySize) }

func (d *device) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	r := new(registration)
	base := baseOf(memory, access)
	region, err := d.registerMR(&r.cleanup, memory, base, accessFlags(access))
	if err != nil {
		return nil, fmt.Errorf("registering %d bytes: %w", memory.Size, err)
	}
	keys := at[ibvMR](region)
	r.local, r.remote = keys.lkey, nic.Target{Address: uint64(base), Key: uint64(keys.rkey)}
	if memory.GPU != nil {
		d.gpuKeys.Store(r.local, nil)
		r.add(func() error {
			d.gpuKeys.Delete(r.local)
			return nil
		})
	}
	return r, nil
}

// baseOf returns the address by which the NIC knows the memory. For peers it is random, but for the offset in a
// huge page. NICs reuse their keys, and a stale key must not fit a later share of the same memory. Nor can a peer
// guess its way into a share that it was not given.
func baseOf(memory nic.Memory, access nic.Access) uintptr {
	if access&(nic.RemoteRead|nic.RemoteWrite) == 0 || access&nic.LocalWrite != 0 {
		return memory.Address
	}
	const hugePage = 1 << 30
	var random [4]byte
	rand.Read(random[:])
	return uintptr(binary.LittleEndian.Uint32(random[:]))*hugePage + memory.Address%hugePage
}

func (d *device) registerMR(owner *cleanup, memory nic.Memory, base, flags uintptr) (uintptr, error) {
	gpu, size := memory.GPU, uintptr(memory.Size)
	if memory.Size <= 0 {
		return 0, errs.New(errs.ErrRange, "there is nothing to register")
	}
	if region := d.registerDirect(owner, memory, base, flags); region != 0 {
		return region, nil
	}
	if gpu != nil && gpu.DMABuf >= 0 && regDMABufMR.address != 0 {
		region, err := owner.own(&regDMABufMR, &deregMR, d.domain, uintptr(gpu.Offset), size, base, uintptr(gpu.DMABuf), flags)
		if err == nil {
			return region, nil
		}
		// An older kernel or NIC may still reach it as peer memory.
		region, peerErr := owner.own(&regMR, &deregMR, d.domain, memory.Address, size, base, flags)
		if peerErr != nil {
			return 0, fmt.Errorf("the NIC reaches GPU %d neither by a dma-buf (%w) nor as peer memory (%w)", gpu.Ordinal, err, peerErr)
		}
		return region, nil
	}
	region, err := owner.own(&regMR, &deregMR, d.domain, memory.Address, size, base, flags)
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EPERM): // the latter if the limit is zero
		err = nic.LockedMemoryError(memory.Size, err)
	case err != nil && gpu != nil:
		err = fmt.Errorf("without a dma-buf, the NIC reaches GPU %d only through a module such as nvidia-peermem: %w", gpu.Ordinal, err)
	}
	return region, err
}

func accessFlags(access nic.Access) (flags uintptr) {
	if access&nic.LocalWrite != 0 {
		flags |= accessLocalWrite
	}
	if access&nic.RemoteRead != 0 {
		flags |= accessRemoteRead
	}
	if access&nic.RemoteWrite != 0 {
		flags |= accessRemoteWrite | accessLocalWrite // the kernel refuses the one without the other
	}
	if access&nic.Ordered == 0 {
		flags |= accessRelaxedOrdering // a kernel or a NIC that lacks it ignores it
	}
	return flags
}
