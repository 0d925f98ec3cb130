package doctor

import (
	"context"
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

const (
	// lockSize is well past the usual defaults of 64 KiB and 8 MiB.
	lockSize = 64 << 20
	// poolsSize is what a pool of some tens of GiB counts as, on several NICs.
	poolsSize = 256 << 30
	// enoughDescriptors is for a few hundred peers, and for cp to fill its batches.
	enoughDescriptors = 4000
)

const raiseLockedMemory = "Raise ulimit -l (Docker: --ulimit memlock=-1; systemd: LimitMEMLOCK=infinity) or grant CAP_IPC_LOCK."

func (ch *checker) lockedMemory(context.Context) Result {
	limit := describeLimit(unix.RLIMIT_MEMLOCK, humanize.IBytes)
	if err := lock(lockSize); err != nil {
		return warning(fmt.Errorf("cannot lock %s, with a limit of %s: %w", humanize.IBytes(lockSize), limit, err),
			"RDMA registers, and so locks, every region, once for each NIC that it uses. Other paths need none, except io_uring before Linux 5.12. "+raiseLockedMemory)
	}
	if ch.nics != nil && !mayLock(poolsSize) {
		return warning(fmt.Errorf("the limit of %s is low for RDMA", limit),
			"A region counts against it once for each NIC that it uses, and again for each share. "+raiseLockedMemory)
	}
	return works("locked %s; the limit for a process without CAP_IPC_LOCK is %s, and RDMA needs it to hold every region",
		humanize.IBytes(lockSize), limit)
}

func lock(size int) error {
	memory, err := hostmem.Alloc(size)
	if err != nil {
		return err
	}
	defer hostmem.Free(memory) //nolint:errcheck // it was mapped just now
	return os.NewSyscallError("mlock", unix.Mlock(memory))
}

func (ch *checker) descriptors(context.Context) Result {
	limit := describeLimit(unix.RLIMIT_NOFILE, func(n uint64) string { return strconv.FormatUint(n, 10) })
	if err := openDescriptor(enoughDescriptors); err != nil {
		return warning(fmt.Errorf("cannot open descriptor %d, with a limit of %s: %w", enoughDescriptors, limit, err),
			"Each peer takes a few, and cp makes smaller batches without them. Raise the hard limit, ulimit -Hn "+
				"(Docker: --ulimit nofile=65536; systemd: LimitNOFILE=65536).")
	}
	return works("opened descriptor %d; the limit is %s", enoughDescriptors, limit)
}

// openDescriptor takes one of at least that number. The limit is on numbers, so one shows as much as thousands.
func openDescriptor(number int) error {
	f, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // never written
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, number)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	return unix.Close(fd)
}

func describeLimit(resource int, format func(uint64) string) string {
	var limit unix.Rlimit
	switch err := unix.Getrlimit(resource, &limit); {
	case err != nil:
		return "unknown"
	case limit.Cur >= math.MaxInt64:
		return "infinity"
	}
	return format(limit.Cur)
}
