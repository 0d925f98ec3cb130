package shared

import (
	"bytes"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/guard"
)

// This file puts a file on huge pages. Most systems give those unasked only to private memory. A file gets them by
// MADV_COLLAPSE, which makes a whole huge page, so that waits until the program has touched a part of one.

const (
	// The pause between sweeps doubles while they achieve nothing.
	firstPause = 4 * time.Millisecond
	lastPause  = 4 * time.Second
	// A collapse fails if a page is pinned, no huge one is free, or Linux is older than 6.1.
	maxTries = 8
	made     = maxTries + 1
	// Small pages are slow to touch for the first time. So a program that fills a file in order has as much again made
	// ahead of it, up to maxAhead bytes.
	maxAhead = 64 << 20
)

// hugePagesAllowed asks, because MADV_COLLAPSE would overrule an administrator who has switched them off.
var hugePagesAllowed = sync.OnceValue(func() bool {
	setting, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return err == nil && !bytes.Contains(setting, []byte("[never]"))
})

// collapsing keeps the sweeps of all files to one core.
var collapsing sync.Mutex

type promoter struct {
	open guard.Guard // is held to use the descriptor, the memory or the timer

	sweeping sync.Mutex
	timer    *time.Timer
	pause    time.Duration
	tries    []uint8 // so far, for each huge page; or else made
}

func (f *file) startPromoting() {
	if !hugePagesAllowed() || len(f.memory) < hugeSize {
		return
	}
	f.sweeping.Lock()
	defer f.sweeping.Unlock()
	f.tries, f.pause = make([]uint8, len(f.memory)/hugeSize), firstPause
	f.timer = time.AfterFunc(f.pause, f.sweep)
}

func (f *file) stopPromoting() {
	f.open.Close()
	if f.timer != nil {
		f.timer.Stop()
	}
}

func (f *file) sweep() {
	f.sweeping.Lock()
	defer f.sweeping.Unlock()
	f.pause = min(2*f.pause, lastPause)
	for i := 0; i < len(f.tries); i++ {
		if f.tries[i] >= maxTries {
			continue
		}
		i = f.nextTouched(i)
		if i < len(f.tries) && f.tries[i] < maxTries {
			if f.tries[i] == 0 { // or else the touch may be that of an earlier try
				for last := min(i+f.madeBefore(i), len(f.tries)-1); i < last; i++ {
					f.promote(i)
				}
			}
			f.promote(i)
		}
	}
	if slices.Min(f.tries) < maxTries && f.open.Acquire() {
		defer f.open.Release()
		f.timer.Reset(f.pause)
	}
}

// nextTouched returns the first huge page from i on of which a part has been touched, or else a number past the last.
func (f *file) nextTouched(i int) int {
	if !f.open.Acquire() {
		return len(f.tries)
	}
	defer f.open.Release()
	touched, err := unix.Seek(f.fd, int64(i*hugeSize), unix.SEEK_DATA)
	if err != nil {
		return len(f.tries)
	}
	return int(touched) / hugeSize
}

// promote makes a huge page, whether or not it has been touched.
func (f *file) promote(i int) {
	collapsing.Lock()
	defer collapsing.Unlock()
	if f.tries[i] >= maxTries || !f.open.Acquire() {
		return
	}
	defer f.open.Release()
	page := f.memory[i*hugeSize:][:hugeSize]
	f.tries[i]++
	if unix.Madvise(page[:pageSize], unix.MADV_POPULATE_READ) == nil && unix.Madvise(page, unix.MADV_COLLAPSE) == nil {
		f.tries[i], f.pause = made, firstPause
	}
}

// madeBefore counts the huge pages that lead up to one without a gap, as far as that decides how many to make ahead.
func (f *file) madeBefore(i int) int {
	before := f.tries[max(i-maxAhead/hugeSize, 0):i]
	return len(before) - len(bytes.TrimRight(before, string(rune(made))))
}

func (f *file) makeHuge() {
	f.sweeping.Lock()
	defer f.sweeping.Unlock()
	for i := range f.tries {
		f.promote(i)
		f.tries[i] = max(f.tries[i], maxTries)
	}
}
