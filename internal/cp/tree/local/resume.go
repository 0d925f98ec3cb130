package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// This file keeps a large temporary file for the next copy. Its name records the file and the version that it is for,
// and how many of its bytes have been synced. The name changes only after the sync, so no crash can leave one that
// claims too much.

const (
	// checkpointInterval is the least time between two syncs, and so about what a killed copy loses.
	checkpointInterval = 5 * time.Second
	// syncFactor lengthens that where syncing is slow, to this many times what the latest sync took.
	syncFactor = 4
	// lockWait is for a temporary file that a server holds for a client which it has yet to find lost.
	lockWait, lockPoll = 30 * time.Second, 100 * time.Millisecond
)

var checkpointPattern = regexp.MustCompile(`^\.ferry-([A-Z2-7]{26})\.([0-9a-f]{16})\.([0-9a-f]{16})\.(\d{1,16})\.part$`)

// A checkpoint is the name of a temporary file that can be resumed.
type checkpoint struct {
	random, file, version string
	synced                int64
}

func (c checkpoint) String() string {
	return fmt.Sprintf(".ferry-%s.%s.%s.%d.part", c.random, c.file, c.version, c.synced)
}

func parseCheckpoint(name string) (_ checkpoint, ok bool) {
	fields := checkpointPattern.FindStringSubmatch(name)
	if fields == nil {
		return checkpoint{}, false
	}
	synced, _ := strconv.ParseInt(fields[4], 10, 64)
	return checkpoint{fields[1], fields[2], fields[3], synced}, true
}

func firstCheckpoint(e *tree.Entry) checkpoint {
	return checkpoint{random: randomWord(), file: tree.Fingerprint(path.Base(e.Path)), version: tree.Fingerprint(fmt.Sprint(e.Size, " ", e.Version))}
}

// A resumable is a temporary file that makes checkpoints while it is written.
type resumable struct {
	*tempFile
	old       tree.Entry // what was at the destination when it began
	latest    checkpoint
	completed atomic.Int64
	stop      context.CancelFunc
	stopped   chan error
}

// resume continues an earlier temporary file of the same version if there is one, and else with d.
func resume(ctx context.Context, d *tempFile) (*resumable, error) {
	r := &resumable{tempFile: d, latest: firstCheckpoint(d.entry), stopped: make(chan error, 1)}
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	for r.adoptEarlier() && clock.Sleep(waiting, lockPoll) {
		continue
	}
	r.old = r.destination()
	// What lies past the checkpoint may not have reached the disk.
	if err := d.file.Truncate(r.latest.synced); err != nil && r.latest.synced > 0 {
		return nil, err
	}
	if err := r.rename(r.latest); err != nil {
		return nil, err
	}
	d.entry.Resume, d.entry.Completed = r.latest.synced, r.setCompleted
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() { r.stopped <- r.saveEvery(ctx) }()
	return r, nil
}

// adoptEarlier takes the longest temporary file of this version, and removes the file's others. It reports whether there is
// none but one that is in use.
func (r *resumable) adoptEarlier() (busy bool) {
	for name, earlier := range r.others() {
		if earlier.version == r.latest.version && earlier.synced <= r.entry.Size {
			if err := r.adopt(name, earlier); err == nil {
				continue
			} else if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) { // the holder may have renamed it
				busy = true
			}
		}
		removeIfAbandoned(r.dir, name)
	}
	return busy && r.latest.synced == 0
}

// others returns the file's other temporary files, by their names.
func (r *resumable) others() map[string]checkpoint {
	others := make(map[string]checkpoint)
	names, _ := readNames(r.dir, ".")
	for _, name := range names {
		if c, ok := parseCheckpoint(name); ok && c.file == r.latest.file && name != r.temporary {
			others[name] = c
		}
	}
	return others
}

var errNotAdopted = errors.New("the temporary file is not to be resumed")

// adopt trusts only a file that has the owner of a new one, since anyone may be able to write to the directory.
func (r *resumable) adopt(name string, earlier checkpoint) (err error) {
	f, err := r.dir.OpenFile(name, os.O_RDWR|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // whichever of the two is not kept
	if err := lock(f, syscall.LOCK_EX); err != nil {
		return err
	}
	named, nameErr := r.dir.Lstat(name)
	opened, openedErr := f.Stat()
	fresh, freshErr := r.file.Stat()
	if err := errors.Join(nameErr, openedErr, freshErr); err != nil {
		return err
	}
	theirs, ours := opened.Sys().(*syscall.Stat_t), fresh.Sys().(*syscall.Stat_t)
	if !os.SameFile(named, opened) || !opened.Mode().IsRegular() || theirs.Uid != ours.Uid || theirs.Nlink > 1 ||
		opened.Size() < earlier.synced || earlier.synced <= r.latest.synced {
		return errNotAdopted
	}
	_ = r.dir.Remove(r.temporary)
	r.file, f = f, r.file
	r.temporary, r.latest.synced = name, earlier.synced
	return nil
}

func (r *resumable) rename(next checkpoint) error {
	err := r.dir.Rename(r.temporary, next.String())
	if err == nil {
		r.temporary, r.latest = next.String(), next
	}
	return err
}

func (r *resumable) setCompleted(_ context.Context, n int64) error {
	if n < r.entry.Resume || n > r.entry.Size {
		return fmt.Errorf("%d bytes cannot have been written to a file of %d", n, r.entry.Size)
	}
	r.completed.Store(n)
	return nil
}

func (r *resumable) saveEvery(ctx context.Context) error {
	for pause := checkpointInterval; clock.Sleep(ctx, pause); {
		start := time.Now()
		if err := r.save(); err != nil {
			return err
		}
		pause = max(checkpointInterval, syncFactor*time.Since(start))
	}
	return nil
}

// save fails only if bytes may be lost. The kernel reports that once, so the temporary file is then of no use.
func (r *resumable) save() error {
	next := r.latest
	next.synced = r.completed.Load()
	if next.synced <= r.latest.synced {
		return nil
	}
	err := r.file.Sync()
	if err == nil {
		_ = r.rename(next) // the earlier checkpoint still holds
	} else if !isUnsupported(err) {
		return err
	}
	return nil
}

// end stops the checkpoints, and reports whether the temporary file is kept. Its region must be closed.
func (r *resumable) end(closeErr error) (kept bool, err error) {
	r.stop()
	err = cmp.Or(<-r.stopped, closeErr)
	// Two copies can overlap, as when a server has yet to find the first one's client lost. Once either has finished,
	// nothing will resume the other's temporary file.
	if err == nil && r.entry.Err == nil {
		for name := range r.others() {
			removeIfAbandoned(r.dir, name)
		}
	}
	if err != nil || !errors.Is(r.entry.Err, tree.ErrInterrupted) || !r.destination().Matches(r.old) {
		return false, err
	}
	// Truncating gives back the blocks that were reserved.
	return r.save() == nil && r.latest.synced > 0 && r.file.Truncate(r.latest.synced) == nil, nil
}

// awaitsResuming reports whether a sweep is to leave a temporary file alone.
func awaitsResuming(dir *os.Root, name string) bool {
	c, ok := parseCheckpoint(name)
	return ok && c.synced > 0 && time.Since(lstat(dir, name).ModTime) < tree.KeptFor
}
