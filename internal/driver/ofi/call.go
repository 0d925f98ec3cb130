package ofi

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// An errno is one of libfabric's error numbers, which extend those of Linux.
type errno int

var ownErrors = [...]string{
	"unspecified error", "buffer too small", "not permitted in this state", "error completion waiting",
	"flags not supported", "no event queue", "invalid domain", "no completion queue", "checksum error",
	"truncated", "key not available", "no address vector", "queue overrun", "receiver not ready",
	"no more registrations",
}

const firstOwnError = 256

func (e errno) Error() string {
	if own := int(e - firstOwnError); own >= 0 && own < len(ownErrors) {
		return ownErrors[own]
	}
	return unix.Errno(e).Error()
}

// failure names the function whose result is an error, if it is one.
func failure(function string, result int) error {
	if result >= 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", function, errno(-result))
}

// call calls a function that returns an int, or an ssize_t that would fit in one. Its arguments go to the
// heap, so the hot paths pass a slice that is there already.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) int {
	result, _, _ := purego.SyscallN(function, args...)
	return int(int32(result))
}

// callFor calls a function that returns a pointer.
//
//go:uintptrescapes
func callFor[T any](function uintptr, args ...uintptr) *T {
	result, _, _ := purego.SyscallN(function, args...)
	return pointer[T](result)
}

// pointer undoes address, for memory that Go does not move or free meanwhile.
func pointer[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

var escape struct {
	never bool
	to    unsafe.Pointer
}

// address moves a variable to the heap, where it stays put. The caller keeps it alive while C uses it.
func address[T any](variable *T) uintptr {
	if escape.never {
		escape.to = unsafe.Pointer(variable)
	}
	return uintptr(unsafe.Pointer(variable))
}

func (f *fid) close() error { return failure("fi_close", call(f.ops.close, address(f))) }

func (f *fid) bind(to *fid, flags uintptr) error {
	return failure("fi_bind", call(f.ops.bind, address(f), address(to), flags))
}

func (f *fid) enable() error {
	return failure("fi_enable", call(f.ops.control, address(f), fiEnable, 0))
}

// create calls a function that makes an object from its parent and some attributes.
func create[T, A any](name string, function uintptr, parent *fid, attributes *A) (object *T, err error) {
	result := call(function, address(parent), uintptr(unsafe.Pointer(attributes)), uintptr(unsafe.Pointer(&object)), 0)
	if result < 0 {
		return nil, failure(name, result)
	}
	return object, nil
}

func (d *fidDomain) register(attr *mrAttr, flags uintptr) (mr *fidMR, err error) {
	result := call(d.mr.regattr, address(d), uintptr(unsafe.Pointer(attr)), flags, uintptr(unsafe.Pointer(&mr)))
	return mr, failure("fi_mr_regattr", result)
}

// setDMABuf fills the other member of the union.
func (a *mrAttr) setDMABuf(buffer *dmabuf) { a.iov = (*iovec)(unsafe.Pointer(buffer)) }

func (e *fidEP) name() ([]byte, error) {
	var name [256]byte
	size := uintptr(len(name))
	result := call(e.cm.getname, address(e), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
	if result < 0 {
		return nil, failure("fi_getname", result)
	}
	return name[:size], nil
}

func (a *fidAV) insert(name []byte) (peer uint64, err error) {
	// The provider goes by what the name says of its own size, so it gets room to be wrong.
	var padded [512]byte
	copy(padded[:], name)
	result := call(a.ops.insert, address(a), uintptr(unsafe.Pointer(&padded)), 1, uintptr(unsafe.Pointer(&peer)), 0, 0)
	if result == 0 || peer == fiNotAvailable {
		result = -int(unix.EINVAL)
	}
	return peer, failure("fi_av_insert", result)
}

func (c *fidCQ) waitDescriptor() (int, error) {
	var descriptor int32
	result := call(c.fid.ops.control, address(c), fiGetWait, uintptr(unsafe.Pointer(&descriptor)))
	return int(descriptor), failure("FI_GETWAIT", result)
}

// readError takes the error completion that is waiting.
func (c *fidCQ) readError() error {
	var entry cqErrEntry
	if result := call(c.ops.readerr, address(c), uintptr(unsafe.Pointer(&entry)), 0); result < 0 {
		return failure("fi_cq_readerr", result)
	}
	cause := errno(max(entry.err, -entry.err)) // providers differ on the sign
	if entry.provErrno == 0 {
		return fmt.Errorf("an operation failed: %w", cause)
	}
	words := new([256]byte)
	detail := text(callFor[byte](c.ops.strerror, address(c), uintptr(entry.provErrno), entry.errData,
		uintptr(unsafe.Pointer(words)), uintptr(len(words)-1)))
	return fmt.Errorf("an operation failed: %w (%q)", cause, detail)
}

// search calls fi_getinfo. The node may be nil.
func (l *library) search(node *byte, flags uintptr, hints *info) (list *info, err error) {
	result := call(l.getinfo, uintptr(l.version), uintptr(unsafe.Pointer(node)), 0, flags, address(hints), uintptr(unsafe.Pointer(&list)))
	return list, failure("fi_getinfo", result)
}

func (l *library) openFabric(attr *fabricAttr) (fabric *fidFabric, err error) {
	result := call(l.fabric, address(attr), uintptr(unsafe.Pointer(&fabric)), 0)
	return fabric, failure("fi_fabric", result)
}

// source returns the address that endpoints will be bound to.
func (i *info) source() []byte { return unsafe.Slice(i.srcAddr, i.srcAddrlen) }

func text(c *byte) string { return unix.BytePtrToString(c) }
