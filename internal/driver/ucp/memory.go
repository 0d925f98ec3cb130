package ucp

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/nic"
)

var le = binary.LittleEndian

var errGPU = errors.New("the ucx transport registers only host memory")

// A remote key is the local key in its lower half, and random bits. An address counts from the registration's first byte.
const keySize = 8

type registration struct {
	device *device
	nic.Memory
	access nic.Access
	memh   uintptr
	local  uint32
	random uint32
	// users counts each request, and one more until Close. The last unmaps the memory.
	users  atomic.Int32
	closed atomic.Bool
}

func (d *device) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if memory.GPU != nil {
		return nil, errGPU
	}
	// Where UCX copies in software it pins nothing, and a page that it cannot touch would end the process.
	if err := populate(memory, access&(nic.LocalWrite|nic.RemoteWrite) != 0); err != nil {
		return nil, err
	}
	var random [4]byte
	_, _ = rand.Read(random[:]) // which never fails
	r := &registration{device: d, Memory: memory, access: access, random: le.Uint32(random[:])}
	params := mapParams{fieldMask: mapAddress | mapLength | mapMemoryType, address: memory.Address, length: uintptr(memory.Size), memoryType: memoryTypeHost}
	if err := try("ucp_mem_map", lib.memMap, d.context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&r.memh))); err != nil {
		return nil, nic.LockedMemoryError(memory.Size, err)
	}
	r.users.Store(1)
	r.local = d.locals.Add(r)
	return r, nil
}

func (r *registration) Local() uint32 { return r.local }

func (r *registration) PackKey() []byte {
	return nic.PackTarget(nic.Target{Key: uint64(r.random)<<32 | uint64(r.local)}, keySize)
}

func (r *registration) Close() error {
	if r.closed.Swap(true) {
		return nil
	}
	r.device.locals.Remove(r.local)
	return r.release()
}

func (r *registration) release() error {
	if r == nil || r.users.Add(-1) > 0 {
		return nil
	}
	return try("ucp_mem_unmap", lib.memUnmap, r.device.context, r.memh)
}

// A span is memory for one message. The zero value has none. If it is in a registration, it is one of its users.
type span struct {
	address, size uintptr
	in            *registration
}

// acquire fails unless the registration is open, has the bytes and allows the access.
func (r *registration) acquire(offset uint64, size uint32, access nic.Access) (_ span, ok bool) {
	if r.access&access != access || offset > uint64(r.Size) || uint64(size) > uint64(r.Size)-offset {
		return span{}, false
	}
	for users := r.users.Load(); users > 0 && !r.closed.Load(); users = r.users.Load() {
		if r.users.CompareAndSwap(users, users+1) {
			return span{r.Address + uintptr(offset), uintptr(size), r}, true
		}
	}
	return span{}, false
}

// localSpan is for this end's operations.
func (d *device) localSpan(s nic.Segment, access nic.Access) (span, error) {
	if r := d.locals.Find(s.Local); r != nil {
		if found, ok := r.acquire(s.Address-uint64(r.Address), s.Size, access); ok {
			return found, nil
		}
	}
	return span{}, fmt.Errorf("registration %d does not allow this use of %d bytes at %#x", s.Local, s.Size, s.Address)
}

// remoteSpan is the one place where a peer's numbers become memory.
func (d *device) remoteSpan(at nic.Target, size uint32, access nic.Access) (_ span, ok bool) {
	r := d.locals.Find(uint32(at.Key))
	if r == nil || r.random != uint32(at.Key>>32) {
		return span{}, false
	}
	return r.acquire(at.Address, size, access)
}

func (q *queue) ImportKey(packed []byte) (nic.Target, error) {
	return nic.UnpackTarget(packed, keySize)
}

func (q *queue) ReleaseKey(nic.Target) {}
