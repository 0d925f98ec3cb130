package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

func identify(info fs.FileInfo) uint64 {
	stat := info.Sys().(*syscall.Stat_t)
	return tree.Identify(fmt.Sprint(tree.Kernel(), " ", stat.Dev, " ", stat.Ino))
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
