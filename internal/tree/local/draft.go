package local

import (
	"fmt"
	"os"
	"path"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/tree"
	"github.com/ferry-xfer/ferry/store/file"
)

// A draft is a file that is being written under a temporary name.
type draft struct {
	entry     *tree.Entry
	dir       *os.Root
	temporary string
	file      *os.File // holds the lock
	region    *ferry.Region
}

func newDraft(agent *ferry.Agent, dir *os.Root, e *tree.Entry) (*draft, error) {
	f, temporary, err := createLocked(dir)
	if err != nil {
		return nil, err
	}
	d := &draft{entry: e, dir: dir, temporary: temporary, file: f}
	if e.HasBytes() {
		reserve(f, e.Size)
		if d.region, e.Err = attach(agent, f, e.Size); e.Err != nil {
			d.finish(false)
			return nil, e.Err
		}
	}
	e.Bytes = tree.Span{Region: d.region}
	return d, nil
}

func attach(agent *ferry.Agent, f *os.File, size int64) (*ferry.Region, error) {
	store, err := file.New(f, file.Options{Write: true, Size: size})
	if err != nil {
		return nil, err
	}
	region, err := agent.Attach(store)
	if err != nil {
		_ = store.Close()
	}
	return region, err
}

func (d *draft) replaces() bool { return lstat(d.dir, path.Base(d.entry.Path)).Err == nil }

// finish gives the file its name, or removes it if its entry has an error. A file that replaces another
// must be synced first, or a crash could lose both.
func (d *draft) finish(sync bool) {
	e := d.entry
	if d.region != nil {
		// From here on no peer's byte can land. A network file system reports failed writes only now.
		if err := d.region.Close(); e.Err == nil {
			e.Err = err
		}
	}
	if e.Err == nil {
		e.Err = cause(d.commit(sync))
	}
	if e.Err != nil {
		_ = d.dir.Remove(d.temporary)
	}
	_ = d.file.Close()
}

func (d *draft) commit(sync bool) error {
	if info, err := d.file.Stat(); err != nil {
		return err
	} else if info.Size() != d.entry.Size {
		return fmt.Errorf("only %d of its %d bytes were written", info.Size(), d.entry.Size)
	}
	if err := d.dir.Chtimes(d.temporary, time.Time{}, d.entry.ModTime); err != nil {
		return err
	}
	if err := d.file.Chmod(d.entry.Mode & tree.Permissions); err != nil {
		return err
	}
	if sync {
		if err := d.file.Sync(); err != nil {
			return err
		}
	}
	return d.dir.Rename(d.temporary, path.Base(d.entry.Path))
}
