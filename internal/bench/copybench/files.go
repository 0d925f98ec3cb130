package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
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
	Servers        []GUSLIDevice // Count of them in place of files, or none
	// Label is the name of the back end, by default POSIX.
	Label string
	// GDS asks for GPUDirect Storage.
	GDS bool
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
	if c.Baseline && len(f.Servers) > 0 {
		err = errors.Join(err, errors.New("--baseline runs fio, which cannot reach a GUSLI server"))
	} else if c.Baseline {
		err = errors.Join(err, findFio())
	}
	between := "a file"
	if f.Count > 1 {
		between = fmt.Sprintf("%d files", f.Count)
	}
	switch {
	case len(f.Servers) == 1:
		between = "a GUSLI server's device"
	case len(f.Servers) > 1:
		between = fmt.Sprintf("%d devices of GUSLI servers", f.Count)
	case f.GDS && c.InitiatorSegment == "VRAM":
		between += ", by GPUDirect Storage"
	case f.Direct:
		between += ", direct"
	default:
		between += ", through the page cache"
	}
	return storageProfile(c, cmp.Or(f.Label, "POSIX"), between, 1000), err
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
	for _, server := range f.Servers {
		d, err := server.open(f.agent, options.Write, options.Size)
		if err != nil {
			return err
		}
		f.files = append(f.files, d)
	}
	for i := range int(f.Count) - len(f.Servers) {
		d := &dataFile{path: filepath.Join(f.Dir, freshName()), direct: f.Direct || f.GDS, gds: f.GDS}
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
		if d.store != nil {
			reason = cmp.Or(reason, d.store.Fallback())
		}
	}
	if f.Label == "HF3FS" {
		reason = errors.Join(reason, errors.New("HF3FS is the same as POSIX, since Ferry lacks 3FS's user-space I/O"))
	}
	if f.Direct && (f.Unaligned || f.config.StartBlock%directUnit != 0) {
		reason = errors.Join(reason, fmt.Errorf("a block that is not aligned to %d bytes may go through a buffer or the page cache", directUnit))
	}
	return reason
}

// A dataFile is one file or device, open both with Ferry and without.
type dataFile struct {
	path     string
	direct   bool
	gds      bool
	made     bool // by this run, which alone allows it to be written or removed
	plain    *os.File
	readBack io.ReaderAt // plain, if there is one
	store    *file.File
	region   *ferry.Region
}

// open makes the file, with the initial pattern from offset base, unless it
// exists. Call close even if it fails.
func (d *dataFile) open(ctx context.Context, agent *ferry.Agent, options file.Options, base int) (err error) {
	d.plain, err = os.OpenFile(d.path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	d.made = err == nil
	switch {
	case d.made:
		err = d.fill(ctx, int(options.Size), base)
	case errors.Is(err, fs.ErrExist) && options.Write:
		err = fmt.Errorf("%s exists, and a WRITE would destroy what it holds; name a new file, or use --op_type READ", d.path)
	case errors.Is(err, fs.ErrExist):
		err = d.openExisting(options.Size)
	}
	if err != nil {
		return err
	}
	d.readBack = d.plain
	d.store, err = file.Open(d.path, options)
	if err != nil {
		return err
	}
	var store ferry.Store = d.store
	if d.gds {
		store = gds.New(d.store)
	}
	d.region, err = attach(agent, store)
	if err != nil {
		return err
	}
	return d.uncache()
}

// fill really writes every byte, since a hole or an unwritten extent is read without the disk.
func (d *dataFile) fill(ctx context.Context, size, base int) error {
	buf := make([]byte, min(size, 4<<20))
	for off := 0; off < size && ctx.Err() == nil; off += len(buf) {
		part := buf[:min(len(buf), size-off)]
		initialPattern.Fill(part, base+off)
		if _, err := d.plain.Write(part); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return d.plain.Sync()
}

func (d *dataFile) openExisting(need int64) (err error) {
	// Without O_NONBLOCK, a named pipe would wait here for a writer.
	d.plain, err = os.OpenFile(d.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	size, err := d.plain.Seek(0, io.SeekEnd) // a device's size is not in its Stat
	if err == nil && size < need {
		return fmt.Errorf("%s holds %d bytes, and the sweep reads %d; lower --max_block_size, or --total_buffer_size if it scatters", d.path, size, need)
	}
	return err
}

func (d *dataFile) read(buf []byte, off int64) error {
	_, err := d.readBack.ReadAt(buf, off)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s has been truncated, to less than %d bytes", d.path, off+int64(len(buf)))
	}
	return err
}

// uncache follows plain reads and writes, or timed direct I/O would pay to
// evict their pages.
func (d *dataFile) uncache() error {
	if !d.direct {
		return nil
	}
	return dropPages(d.plain)
}

func (d *dataFile) close() (err error) {
	if d.plain != nil {
		err = d.plain.Close()
	}
	if d.made {
		err = errors.Join(err, os.Remove(d.path))
	}
	return err
}
