package topology

import (
	"math/big"
	"os"

	"golang.org/x/sys/unix"
)

// Here returns this process's placement. A host is a running kernel, whatever its containers are called.
func Here() (Placement, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Placement{}, err
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return Placement{}, os.NewSyscallError("sched_getaffinity", err)
	}
	var cores []big.Word
	for _, word := range allowed {
		cores = append(cores, big.Word(word))
	}
	return Placement{string(boot), new(big.Int).SetBits(cores)}, nil
}
