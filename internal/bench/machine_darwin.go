package bench

import "golang.org/x/sys/unix"

// PhysicalMemory returns the machine's, in bytes.
func PhysicalMemory() (int64, error) {
	size, err := unix.SysctlUint64("hw.memsize")
	return int64(size), err
}

func processorName() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}
