package bench

import "golang.org/x/sys/unix"

func physicalMemory() (int64, error) {
	size, err := unix.SysctlUint64("hw.memsize")
	return int64(size), err
}
