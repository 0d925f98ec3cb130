package ofi

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// keySize is that of fi_mr_key's result. The driver does not ask for raw keys, which may be longer.
const keySize = 8

type registration struct {
	start, size uint64
	descriptor  uintptr
	access      nic.Access
	queue       *queue // that it is bound to, or nil
	local       uint32
	remote      nic.Target
	device      *device

	mu sync.Mutex // since its queue may close it too
	mr *fidMR
}

// register binds the memory to the queue, unless that is nil.
func (d *device) register(memory nic.Memory, access nic.Access, q *queue) (nic.Registration, error) {
	mr, err := d.registerMR(memory, access)
	if errors.Is(err, errNoMemory) && memory.GPU == nil {
		return nil, nic.LockedMemoryError(memory.Size, err)
	} else if err != nil {
		return nil, err
	}
	if q != nil {
		err = mr.bind(&q.endpoint.fid, 0)
		if err == nil {
			err = mr.enable()
		}
	}
	if err != nil {
		_ = mr.close()
		return nil, err
	}
	// A key may be valid only once its registration is enabled.
	r := &registration{
		start: uint64(memory.Address), size: uint64(memory.Size), descriptor: mr.memDesc, access: access, queue: q,
		remote: nic.Target{Key: mr.key}, device: d, mr: mr,
	}
	if d.needs(fiMRVirtAddr) {
		r.remote.Address = r.start
	}
	r.local = d.locals.Add(r)
	return r, nil
}

func (d *device) registerMR(memory nic.Memory, access nic.Access) (mr *fidMR, err error) {
	if memory.Size <= 0 {
		return nil, fmt.Errorf("cannot register %d bytes", memory.Size)
	}
	attr := mrAttr{iov: &iovec{memory.Address, uintptr(memory.Size)}, iovCount: 1, access: accessFlags(access)}
	var flags uintptr
	if gpu := memory.GPU; gpu != nil {
		if !d.gpu {
			return nil, fmt.Errorf("libfabric's provider %s cannot reach GPU memory: it lacks FI_HMEM", d.provider)
		}
		attr.iface, attr.cuda = fiHMemCUDA, int32(gpu.Ordinal)
		if gpu.DMABuf >= 0 && d.library.version >= versionDMABuf {
			attr.setDMABuf(&dmabuf{int32(gpu.DMABuf), uint64(gpu.Offset), uintptr(memory.Size), memory.Address - uintptr(gpu.Offset)})
			flags = fiMRDMABuf
		}
	}
	const attempts = 16 // at a key that is not taken, which matters only where keys are short
	for range attempts {
		if !d.needs(fiMRProvKey) {
			attr.requestedKey = randomKey(d.info.domainAttr.mrKeySize)
		}
		mr, err = d.handle.register(&attr, flags)
		if !errors.Is(err, errNoKey) {
			break
		}
	}
	return mr, err
}

// accessFlags never has FI_SEND or FI_RECV, which providers widen to remote access for their own protocols.
func accessFlags(access nic.Access) uint64 {
	flags := uint64(fiWrite)
	if access&nic.LocalWrite != 0 {
		flags |= fiRead
	}
	if access&nic.RemoteRead != 0 {
		flags |= fiRemoteRead
	}
	if access&nic.RemoteWrite != 0 {
		flags |= fiRemoteWrite
	}
	return flags
}

func randomKey(size uintptr) uint64 {
	var key [8]byte
	_, _ = rand.Read(key[:min(size, 8)]) // which never fails
	return min(binary.LittleEndian.Uint64(key[:]), fiNotAvailable-1)
}

func (r *registration) Local() uint32   { return r.local }
func (r *registration) PackKey() []byte { return nic.PackTarget(r.remote, keySize) }

func (r *registration) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mr == nil {
		return nil
	}
	if err := r.mr.close(); err != nil {
		return err
	}
	r.mr = nil
	r.device.locals.Remove(r.local)
	return nil
}

// closeBound closes the registrations that are bound to the queue.
func (q *queue) closeBound() (err error) {
	for r := range q.device.locals.All() {
		if r.queue == q {
			err = errors.Join(err, r.Close())
		}
	}
	return err
}
