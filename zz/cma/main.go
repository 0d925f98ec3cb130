package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"golang.org/x/sys/unix"
)

func alloc(n int, huge bool) []byte {
	b, _ := unix.Mmap(-1, 0, n, 3, unix.MAP_PRIVATE|unix.MAP_ANON)
	if huge {
		unix.Madvise(b, unix.MADV_HUGEPAGE)
	}
	for i := 0; i < n; i += 4096 {
		b[i] = 1
	}
	return b
}

var pid = os.Getpid()

func readv(dst, src []byte) {
	l, r := unix.Iovec{Base: &dst[0], Len: uint64(len(dst))}, unix.Iovec{Base: &src[0], Len: uint64(len(src))}
	n, _, e := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(pid), uintptr(unsafe.Pointer(&l)), 1, uintptr(unsafe.Pointer(&r)), 1, 0)
	if int(n) != len(dst) {
		panic(e)
	}
}

func main() {
	for _, huge := range []bool{false, true} {
		const pool = 512 << 20
		src, dst := alloc(pool, huge), alloc(pool, huge)
		for size := 4096; size <= 16<<20; size *= 4 {
			n := max(100<<20/size, 4)
			t := time.Now()
			for range n {
				readv(dst[:size], src[:size])
			}
			d := time.Since(t)
			fmt.Printf("huge=%v hot %d: %.2f us %.1f GB/s\n", huge, size, d.Seconds()*1e6/float64(n), float64(n*size)/d.Seconds()/1e9)
		}
		const M = 1 << 20
		run := func(name string, threads int, f func(c *memcopy.Copier, d, s []byte)) {
			a, b := rand.Perm(pool/M), rand.Perm(pool/M)
			var wg sync.WaitGroup
			t := time.Now()
			for k := range threads {
				wg.Go(func() {
					var c memcopy.Copier
					for i := k; i < 320; i += threads {
						f(&c, dst[a[i]*M:][:M], src[b[i]*M:][:M])
					}
				})
			}
			wg.Wait()
			fmt.Printf("  cold %s x%d: %.1f", name, threads, 320*M/time.Since(t).Seconds()/1e9)
		}
		for range 3 {
			run("copy", 1, func(_ *memcopy.Copier, d, s []byte) { copy(d, s) })
			run("kern", 1, func(c *memcopy.Copier, d, s []byte) { c.Gather(d, [][]byte{s}, memcopy.Streamed) })
			run("copy", 2, func(_ *memcopy.Copier, d, s []byte) { copy(d, s) })
			run("readv", 1, func(_ *memcopy.Copier, d, s []byte) { readv(d, s) })
			run("readv", 2, func(_ *memcopy.Copier, d, s []byte) { readv(d, s) })
			fmt.Println()
		}
	}
}
