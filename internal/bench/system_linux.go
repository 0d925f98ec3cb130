package bench

import (
	"os"

	"golang.org/x/sys/unix"
)

// PhysicalMemory returns the machine's, in bytes.
func PhysicalMemory() (int64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return int64(info.Totalram) * int64(info.Unit), err
}

func dropPages(f *os.File) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}
