package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/driver/dl"
)

// A function is one of the library's.
type function struct {
	name        string
	address     uintptr
	mustSucceed bool // it destroys something by which the NIC reaches memory
}

// Many of these have an old version too, with other structs. A look-up by name finds the current one.
var (
	getDeviceList      = function{name: "ibv_get_device_list"}
	freeDeviceList     = function{name: "ibv_free_device_list"}
	openDevice         = function{name: "ibv_open_device"}
	closeDevice        = function{name: "ibv_close_device"}
	queryDevice        = function{name: "ibv_query_device"}
	queryPort          = function{name: "ibv_query_port"}
	queryGID           = function{name: "_ibv_query_gid_ex"} // since rdma-core 32
	queryPKey          = function{name: "ibv_query_pkey"}
	getAsyncEvent      = function{name: "ibv_get_async_event"}
	ackAsyncEvent      = function{name: "ibv_ack_async_event"}
	allocPD            = function{name: "ibv_alloc_pd"}
	deallocPD          = function{name: "ibv_dealloc_pd"}
	regMR              = function{name: "ibv_reg_mr_iova2"}  // which drops the optional flags for a kernel that would refuse them
	regDMABufMR        = function{name: "ibv_reg_dmabuf_mr"} // optional: since rdma-core 34
	deregMR            = function{name: "ibv_dereg_mr", mustSucceed: true}
	createCompChannel  = function{name: "ibv_create_comp_channel"}
	destroyCompChannel = function{name: "ibv_destroy_comp_channel"}
	createCQ           = function{name: "ibv_create_cq"}
	destroyCQ          = function{name: "ibv_destroy_cq"}
	getCQEvent         = function{name: "ibv_get_cq_event"}
	ackCQEvents        = function{name: "ibv_ack_cq_events"}
	createQP           = function{name: "ibv_create_qp"}
	modifyQP           = function{name: "ibv_modify_qp"}
	destroyQP          = function{name: "ibv_destroy_qp", mustSucceed: true}
	errnoLocation      = function{name: "__errno_location"} // of the C library, which this one brings in
)

var load = sync.OnceValue(func() error { return loadFrom("libibverbs.so.1") })

func loadFrom(library string) error {
	required := dl.Symbols{}
	for _, f := range []*function{
		&getDeviceList, &freeDeviceList, &openDevice, &closeDevice, &queryDevice, &queryPort, &queryGID, &queryPKey,
		&getAsyncEvent, &ackAsyncEvent, &allocPD, &deallocPD, &regMR, &deregMR, &createCompChannel,
		&destroyCompChannel, &createCQ, &destroyCQ, &getCQEvent, &ackCQEvents, &createQP, &modifyQP, &destroyQP,
		&errnoLocation,
	} {
		required[f.name] = &f.address
	}
	if err := dl.Load(library, required, dl.Symbols{regDMABufMR.name: &regDMABufMR.address}); err != nil {
		return fmt.Errorf("%w (it comes with rdma-core, version 32 or later)", err)
	}
	return nil
}

// call is for a function whose failure needs no explaining.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(f.address, args...)
	return result
}

// callWithErrno reads errno by hand, as purego does not on Linux.
func (f *function) callWithErrno(args []uintptr) (uintptr, unix.Errno) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := at[int32](errnoLocation.call())
	*errno = 0
	result := f.call(args...)
	return result, unix.Errno(*errno)
}

// create is for a function that returns an object, or null.
//
//go:uintptrescapes
func (f *function) create(args ...uintptr) (uintptr, error) {
	object, errno := f.callWithErrno(args)
	if object == 0 {
		return 0, fmt.Errorf("%s: %w", f.name, cmp.Or(errno, unix.EINVAL))
	}
	return object, nil
}

// do is for a function that returns zero, or an error number, or -1 with that number in errno.
//
//go:uintptrescapes
func (f *function) do(args ...uintptr) error {
	result, errno := f.callWithErrno(args)
	if int32(result) == -1 && errno != 0 {
		result = uintptr(errno)
	}
	return failure(f.name, result)
}

// destroy retries for as long as a mustSucceed function fails, since its caller will reuse the memory. An object that
// could not be destroyed is still there, unless the kernel has removed the whole NIC, which EIO says.
func (f *function) destroy(object uintptr) error {
	err := f.do(object)
	if !f.mustSucceed {
		return err
	}
	for ; err != nil && !errors.Is(err, unix.EIO); err = f.do(object) {
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// failure interprets an int that is zero or an error number, which some providers negate.
func failure(name string, result uintptr) error {
	if code := int32(result); code != 0 {
		return fmt.Errorf("%s: %w", name, unix.Errno(max(code, -code)))
	}
	return nil
}

// at returns the library's memory at an address.
func at[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// addressOf is for memory on the heap, which does not move, and which the caller keeps alive.
func addressOf[T any](pointer *T) uintptr { return uintptr(unsafe.Pointer(pointer)) }

// A cleanup is what is to be released, in the order in which it was made.
type cleanup []func() error

func (u *cleanup) add(release func() error) { *u = append(*u, release) }

// own is create for an object that is destroyed with the rest.
//
//go:uintptrescapes
func (u *cleanup) own(create, destroy *function, args ...uintptr) (uintptr, error) {
	object, err := create.create(args...)
	if err == nil {
		u.add(func() error { return destroy.destroy(object) })
	}
	return object, err
}

// Close releases everything, once, and returns the first error.
func (u *cleanup) Close() (err error) {
	for i := len(*u) - 1; i >= 0; i-- {
		err = cmp.Or(err, (*u)[i]())
	}
	*u = nil
	return err
}
