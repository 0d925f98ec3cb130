package copybench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/file"
)

// A dataFile is one file or device, open both with Ferry and without.
type dataFile struct {
	path   string
	direct bool
	made   bool // by this run, which alone allows it to be written or removed
	plain  *os.File
	store  *file.File
	region *ferry.Region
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
	d.store, err = file.Open(d.path, options)
	if err != nil {
		return err
	}
	d.region, err = attach(agent, d.store)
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
	_, err := d.plain.ReadAt(buf, off)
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
