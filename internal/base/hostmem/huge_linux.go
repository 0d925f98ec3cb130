package hostmem

import "golang.org/x/sys/unix"

// preferHugePages is only advice: a kernel without transparent huge pages refuses it.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
