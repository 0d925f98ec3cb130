package cufile

import (
	"errors"
	"runtime"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const (
	// maxBatch is the library's default limit.
	maxBatch = 128
	// pollTimeout is long, so that a failure is seldom reported while other entries are in flight.
	pollTimeout = 5 * time.Second
	// cancelAttempts may each wait for some seconds.
	cancelAttempts = 12

	modeBatch       = 1
	opRead, opWrite = 0, 1

	statusWaiting  = 0x01
	statusPending  = 0x02
	statusInvalid  = 0x04
	statusCanceled = 0x08
	statusComplete = 0x10
	statusFailed   = 0x40
)

type ioParams struct {
	Mode       uint32
	Base       uintptr `c:"u.batch.devPtr_base"`
	FileOffset int64   `c:"u.batch.file_offset"`
	Offset     int64   `c:"u.batch.devPtr_offset"`
	Size       int64   `c:"u.batch.size"`
	File       Handle  `c:"fh"`
	Opcode     uint32
	Cookie     uintptr
}

type ioEvent struct {
	Cookie uintptr
	Status uint32
	Ret    int64
}

// An IO is one read or write.
type IO struct {
	File    Handle
	FileOff int64
	// Base is the address that was registered. For other memory it is the first byte's, and Off is zero.
	Base      uintptr
	Off, Size int64
	// Done is set if every byte has been moved.
	Done bool
}

// A Batch makes many reads or writes at once, for one goroutine at a time.
type Batch struct {
	driver *Driver
	handle uintptr
	params []ioParams
	events []ioEvent
	pinner runtime.Pinner // the library may refer to params until their I/O is over
}

// NewBatch is slow, so batches are worth keeping.
func (d *Driver) NewBatch() (*Batch, error) {
	p, err := d.properties()
	if err != nil {
		return nil, err
	}
	size := min(max(p.MaxBatchIoSize, 1), maxBatch)
	b := &Batch{driver: d, params: make([]ioParams, size), events: make([]ioEvent, size)}
	var handle uintptr
	if err := d.call("cuFileBatchIOSetUp", uintptr(unsafe.Pointer(&handle)), uintptr(size)); err != nil {
		return nil, err
	}
	b.handle = handle
	return b, nil
}

// Size is the most that one Run takes.
func (b *Batch) Size() int { return len(b.params) }

// Run returns once none of the I/O is in flight. After an error the batch has been destroyed.
//
// There is no way to end it sooner. A disk cannot take a command back, and libcufile 1.14 drops the events of a batch that
// is cancelled, which are the only proof that its entries are over.
func (b *Batch) Run(write bool, ios []IO) error {
	opcode := uint32(opRead)
	if write {
		opcode = opWrite
	}
	for i, io := range ios {
		b.params[i] = ioParams{modeBatch, io.Base, io.FileOff, io.Off, io.Size, io.File, opcode, uintptr(i + 1)}
	}
	b.pinner.Pin(&b.params[0])
	defer b.pinner.Unpin()
	err := b.driver.call("cuFileBatchIOSubmit", b.handle, uintptr(len(ios)), uintptr(unsafe.Pointer(&b.params[0])), 0)
	if err == nil {
		err = b.drain(ios)
	}
	if err != nil {
		b.abandon()
	}
	return err
}

// drain waits for the last event of every entry. They come a few at a time, in any order.
func (b *Batch) drain(ios []IO) error {
	var over [maxBatch]bool
	for left := len(ios); left > 0; {
		count, timeout := uint32(left), unix.NsecToTimespec(int64(pollTimeout))
		if err := b.driver.call("cuFileBatchIOGetStatus", b.handle, uintptr(left),
			uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&b.events[0])), uintptr(unsafe.Pointer(&timeout))); err != nil {
			return err
		}
		before := left
		for _, e := range b.events[:min(int(count), left)] {
			switch i := e.Cookie - 1; {
			case e.Status == statusWaiting || e.Status == statusPending:
			case i >= uintptr(len(ios)) || over[i]:
				return errors.New("cuFile has reported an entry that was not in flight")
			case e.Status == statusComplete || e.Status == statusFailed || e.Status == statusInvalid || e.Status == statusCanceled:
				ios[i].Done = e.Status == statusComplete && e.Ret == ios[i].Size
				over[i] = true
				left--
			default: // which does not say that the disk has stopped
				return errors.New("an entry of a cuFile batch has timed out")
			}
		}
		if left == before {
			time.Sleep(50 * time.Microsecond) // the library does not always wait
		}
	}
	return nil
}

// abandon is for a batch whose entries can no longer be counted. A submission that fails may have started some. And
// when one entry fails, libcufile 1.14 may fail the poll and forget the others, which then only destroying waits for.
// In 1.14 and 1.15 that calls io_destroy, which returns once the kernel's I/O is over.
func (b *Batch) abandon() {
	for range cancelAttempts {
		if b.driver.call("cuFileBatchIOCancel", b.handle) == nil {
			break
		}
	}
	b.Destroy()
}

// Destroy frees the batch.
func (b *Batch) Destroy() { purego.SyscallN(*b.driver.functions["cuFileBatchIODestroy"], b.handle) }
