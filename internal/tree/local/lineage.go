package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/tree"
)

// kernel tells apart the hosts on which the same device and inode mean different files.
var kernel = sync.OnceValue(func() string {
	if boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		return string(boot)
	}
	host, _ := os.Hostname()
	return host
})

func identify(info fs.FileInfo) uint64 {
	stat := info.Sys().(*syscall.Stat_t)
	return tree.Identify(fmt.Sprint(kernel(), " ", stat.Dev, " ", stat.Ino))
}

// lineage climbs by "..", which the kernel resolves rightly whatever links the path has.
func lineage(path string, info fs.FileInfo) []uint64 {
	ids := []uint64{identify(info)}
	above := path + "/.."
	if !info.IsDir() {
		above, _ = filepath.Split(path)
	}
	for ; ; above += "/.." {
		info, err := os.Stat(above)
		if err != nil || identify(info) == ids[len(ids)-1] {
			return ids
		}
		ids = append(ids, identify(info))
	}
}
