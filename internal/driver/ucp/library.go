package ucp

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/dl"
)

const libraryName = "libucp.so.0"

// The oldest version that the driver takes.
const apiMajor, apiMinor = 1, 19

// lib has the functions, once load has succeeded.
var lib struct {
	version string

	statusString, configRead, configModify, configPrint, configRelease uintptr
	init, cleanup, contextPrint                                        uintptr
	memMap, memUnmap                                                   uintptr
	workerCreate, workerDestroy, getAddress, releaseAddress            uintptr
	progress, arm, getEventFD, epCreate, epClose                       uintptr
	send, receive, probe, receiveProbed, requestStatus, requestFree    uintptr
	// These are libucs's and libc's.
	setHandler, modifyHandler, removeHandler, doNothing uintptr
	openMemory, fclose                                  uintptr
}

// startupEnvironment is in force only while UCX loads, which is when it reads these.
func startupEnvironment() map[string]string {
	values := map[string]string{"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0"}
	// UCX logs to stdout, and takes it for an error when a queue is reset.
	for name, value := range map[string]string{"UCX_LOG_FILE": "stderr", "UCX_LOG_LEVEL": "fatal"} {
		if os.Getenv(name) == "" {
			values[name] = value
		}
	}
	return values
}

var load = sync.OnceValue(func() error {
	defer dl.Starting(startupEnvironment())()
	var getVersion uintptr
	if err := dl.Load(libraryName, dl.Symbols{"ucp_get_version": &getVersion}, nil); err != nil {
		return errs.New(errs.ErrNotFound, "%w", err)
	}
	var major, minor, release uint32
	call(getVersion, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)), uintptr(unsafe.Pointer(&release)))
	lib.version = fmt.Sprintf("%d.%d.%d", major, minor, release)
	if major != apiMajor || minor < apiMinor {
		return errs.New(errs.ErrNotFound, "%s is UCX %s, and %d.%d or later is needed", libraryName, lib.version, apiMajor, apiMinor)
	}
	return dl.Load(libraryName, dl.Symbols{
		"ucs_status_string": &lib.statusString, "ucp_config_read": &lib.configRead, "ucp_config_modify": &lib.configModify,
		"ucp_config_print": &lib.configPrint, "ucp_config_release": &lib.configRelease,
		"ucp_init_version": &lib.init, "ucp_cleanup": &lib.cleanup, "ucp_context_print_info": &lib.contextPrint,
		"ucp_mem_map": &lib.memMap, "ucp_mem_unmap": &lib.memUnmap,
		"ucp_worker_create": &lib.workerCreate, "ucp_worker_destroy": &lib.workerDestroy,
		"ucp_worker_get_address": &lib.getAddress, "ucp_worker_release_address": &lib.releaseAddress,
		"ucp_worker_progress": &lib.progress, "ucp_worker_arm": &lib.arm, "ucp_worker_get_efd": &lib.getEventFD,
		"ucp_ep_create": &lib.epCreate, "ucp_ep_close_nbx": &lib.epClose,
		"ucp_tag_send_nbx": &lib.send, "ucp_tag_recv_nbx": &lib.receive,
		"ucp_tag_probe_nb": &lib.probe, "ucp_tag_msg_recv_nbx": &lib.receiveProbed,
		"ucp_request_check_status": &lib.requestStatus, "ucp_request_free": &lib.requestFree,
		"ucs_async_set_event_handler": &lib.setHandler, "ucs_async_modify_handler": &lib.modifyHandler,
		"ucs_async_remove_handler": &lib.removeHandler, "ucs_empty_function": &lib.doNothing,
		"fmemopen": &lib.openMemory, "fclose": &lib.fclose,
	}, nil)
})

// call's arguments go to the heap, so the hot paths pass a slice that is there already.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// try calls a function that returns a status, and names it in the error.
//
//go:uintptrescapes
func try(name string, function uintptr, args ...uintptr) error {
	return status(call(function, args...)).of(name)
}

func (s status) of(function string) error {
	if s >= statusOK {
		return nil
	}
	return fmt.Errorf("%s: %w", function, s)
}

func (s status) Error() string {
	text := call(lib.statusString, uintptr(s))
	return unix.BytePtrToString(*(**byte)(unsafe.Pointer(&text)))
}

// printed returns what is written to a FILE. The buffer is Go's, since the free that libucp leads to is libc's, even in a
// process that has another allocator.
func printed(write func(stream uintptr)) (string, error) {
	buffer, mode := make([]byte, 1<<20), []byte("w\x00")
	stream := call(lib.openMemory, uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), uintptr(unsafe.Pointer(&mode[0])))
	if stream == 0 {
		return "", os.NewSyscallError("fmemopen", unix.ENOMEM)
	}
	write(stream)
	call(lib.fclose, stream)
	text := unix.ByteSliceToString(buffer)
	if len(text) >= len(buffer)-1 {
		return "", errs.New(errs.ErrLimit, "UCX describes itself in more than %d bytes", len(text))
	}
	return text, nil
}
