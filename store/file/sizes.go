package file

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// Missing is what [Sizes] gives for a file that does not exist.
const Missing = -1

// Sizes returns the length of each file or block device, or [Missing]. It costs one stat for each, and
// several are made at once, for the sake of network file systems.
func Sizes(ctx context.Context, paths []string) ([]int64, error) {
	sizes := make([]int64, len(paths))
	err := inThreads(ctx, len(paths), func(i int) (err error) {
		sizes[i], err = sizeOf(paths[i])
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
			sizes[i], err = Missing, nil
		}
		return failed("stat", paths[i], err)
	})
	if err != nil {
		return nil, err
	}
	return sizes, nil
}

func sizeOf(path string) (int64, error) {
	var stat unix.Stat_t
	fd, err := ignoringEINTR(func() (int, error) { return -1, unix.Stat(path, &stat) })
	if err != nil {
		return 0, err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		fd, err = open(path, unix.O_RDONLY)
		if err != nil {
			return 0, err
		}
		defer func() { _ = unix.Close(fd) }()
	}
	return lengthOf(fd, &stat)
}

// threads is how many blocking calls are made at once for one batch.
const threads = 16

// inThreads makes n calls. Each thread takes a group of them, since a goroutine costs more than a call
// that is served from a cache.
func inThreads(ctx context.Context, n int, call func(i int) error) error {
	groups := min(n, threads)
	return parallel.Each(ctx, threads, parallel.Range(groups), func(ctx context.Context, group int) (err error) {
		for i := group * n / groups; i < (group+1)*n/groups && err == nil; i++ {
			err = ctx.Err()
			if err == nil {
				err = call(i)
			}
		}
		return err
	})
}
