package splice

import (
	"os"

	"golang.org/x/sys/unix"
)

// maxPipes keeps the process well within its descriptors, and within the 64 MiB that the kernel allows all of a user's pipes.
const maxPipes = 16

var openPipes = make(chan struct{}, maxPipes)

// Fill reports whether the pipe holds size bytes from an offset of a file. It may wait for a disk. If it fails, the caller
// reads the file in the usual way, which finds any error.
func (p *Pipe) Fill(file int, off int64, size int) bool {
	select {
	case openPipes <- struct{}{}:
	default:
		return false
	}
	if unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		<-openPipes
		return false
	}
	p.open = true
	// A pipe holds a number of pages, however little of the first is used.
	_, err := unix.FcntlInt(uintptr(p.ends[1]), unix.F_SETPIPE_SZ, int(off%int64(os.Getpagesize()))+size)
	for size > 0 {
		var n int64
		if err == nil {
			n, err = unix.Splice(file, &off, p.ends[1], nil, size, 0)
		}
		if n <= 0 {
			p.Close()
			return false
		}
		size -= int(n)
	}
	return true
}

// Close drops whatever the pipe holds. It may be called at any time.
func (p *Pipe) Close() {
	if p.open {
		_, _ = unix.Close(p.ends[0]), unix.Close(p.ends[1]) // a pipe has no errors to report
		*p = Pipe{}
		<-openPipes
	}
}
