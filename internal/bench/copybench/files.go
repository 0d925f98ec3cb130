package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/store/file"
)

const (
	// maxFiles keeps fio within the descriptors that select can take.
	maxFiles = 1000
	// directUnit is what direct I/O is sure to take as it is.
	directUnit = 4096
)

// Files is the back end whose blocks are spread round-robin over some files.
type Files struct {
	Count          int64
	Names          []string // Count of them, or none for fresh ones in Dir
	Dir            string
	Direct, NoRing bool
	// Unaligned moves the blocks of each round by some random number of bytes.
	Unaligned bool

	storage
	files []*dataFile
}

func (f *Files) profile(c *Config) (profile, error) {
	err := bench.Within("num_files", f.Count, 1, maxFiles)
	if named := int64(len(f.Names)); named > 0 && named != f.Count {
		err = fmt.Errorf("--num_files is %d, but --filenames names %d", f.Count, named)
	}
	if c.Baseline {
		err = errors.Join(err, findFio())
	}
	between := "a file"
	if f.Count > 1 {
		between = fmt.Sprintf("%d files", f.Count)
	}
	if f.Direct {
		between += ", direct"
	} else {
		between += ", through the page cache"
	}
	return storageProfile(c, "POSIX", between, 1000), err
}

func (f *Files) open(ctx context.Context, initiator *node, _ []string) error {
	f.node = initiator
	options := file.Options{Write: f.config.writes(), Direct: f.Direct, NoIOUring: f.NoRing}
	for sh := range f.config.shapes() {
		size := f.capacity(sh) * sh.Block
		if f.Unaligned {
			size += sh.Block
		}
		options.Size = max(options.Size, int64(size))
	}
	for i := range int(f.Count) {
		d := &dataFile{path: filepath.Join(f.Dir, freshName()), direct: f.Direct}
		if len(f.Names) > 0 {
			d.path = f.Names[i]
		}
		f.files = append(f.files, d)
		if err := d.open(ctx, f.agent, options, i*int(options.Size)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) close(context.Context) (err error) {
	for _, d := range f.files {
		err = errors.Join(err, d.close())
	}
	return err
}

// inEach returns how many of the first so many blocks a file may hold.
func (f *Files) inEach(blocks int) int { return (blocks + int(f.Count) - 1) / int(f.Count) }

// capacity returns how many blocks each file holds.
func (f *Files) capacity(sh shape) int {
	return f.inEach(int(f.config.poolSize) / sh.Block * f.config.flows())
}

// skew returns where in each file the plan's first block lies.
func (f *Files) skew(p plan) int64 {
	if !f.Unaligned {
		return 0
	}
	return int64(p.Seed * bench.Golden >> 1 % uint64(p.Shape.Block))
}

func (f *Files) lists(_ context.Context, p plan) ([]ferry.List, error) {
	size, each := int64(p.Shape.Block), f.capacity(p.Shape)
	var endToEnd ferry.List
	for _, d := range f.files {
		endToEnd = ferry.Concat(endToEnd, d.region.Strided(f.skew(p), size, size, each))
	}
	lists := make([]ferry.List, p.Distinct)
	for request := range lists {
		blocks := f.blocks(p, request)
		for i, block := range blocks {
			which, index := f.locate(block)
			blocks[i] = which*each + index
		}
		lists[request] = endToEnd.Pick(blocks)
	}
	return lists, nil
}

// locate returns which file holds a block, and which of that file's blocks it is.
func (f *Files) locate(block int) (which, index int) {
	return block % len(f.files), block / len(f.files)
}

func (f *Files) verify(ctx context.Context, p plan, pat bench.Pattern) error {
	err := f.verifyBy(ctx, p, pat, func(_ context.Context, block int, buf []byte) error {
		which, index := f.locate(block)
		return f.files[which].read(buf, int64(index*len(buf))+f.skew(p))
	})
	for _, d := range f.files {
		err = cmp.Or(err, d.uncache())
	}
	return err
}

func (f *Files) baselineFor(shape) baseline { return baseline{name: "fio", run: f.fio} }

func (f *Files) fallback() (reason error) {
	for _, d := range f.files {
		reason = cmp.Or(reason, d.store.Fallback())
	}
	if f.Direct && (f.Unaligned || f.config.StartBlock%directUnit != 0) {
		reason = errors.Join(reason, fmt.Errorf("a block that is not aligned to %d bytes may go through a buffer or the page cache", directUnit))
	}
	return reason
}
