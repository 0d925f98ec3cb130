package procmaps

import (
	"bufio"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestARangeAllowsWhatAllOfItsPagesDo(t *testing.T) {
	pages, page := []Access{ReadWrite, ReadOnly, ReadWrite, ReadWrite, None, ReadOnly}, os.Getpagesize()
	memory := Must(unix.Mmap(-1, 0, len(pages)*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(memory)) }()
	for i, access := range pages {
		Check(t, unix.Mprotect(memory[i*page:][:page], []int{unix.PROT_NONE, unix.PROT_READ, unix.PROT_READ | unix.PROT_WRITE}[access]))
	}
	maps := Must(os.Open("/proc/self/maps"))
	var querier, closed Querier
	defer querier.Close()
	closed.Close()
	readers := map[string]*Reader{
		"this kernel":      {},
		"a querier":        {Querier: &querier},
		"a closed querier": {Querier: &closed},
		"an older one":     {opened: true, file: maps, lines: bufio.NewScanner(maps)},
	}
	for name, r := range readers {
		for first := range pages {
			for end := first + 1; end <= len(pages); end++ {
				got, mapped := r.Access(uint64(hostmem.Address(memory[first*page:])), uint64((end-first)*page))
				if want := slices.Min(pages[first:end]); got != want || !mapped {
					t.Errorf("on %s, pages %d to %d have access %d, not %d", name, first, end, got, want)
				}
			}
		}
		if _, mapped := r.Access(1, 1); mapped {
			t.Errorf("on %s, the first page is mapped", name)
		}
		r.Close()
	}
}

func TestMemoryIsTakenToBeWritableWithoutProc(t *testing.T) {
	if got, mapped := (&Reader{opened: true}).Access(4096, 1); got != ReadWrite || mapped {
		t.Errorf("the access is %d", got)
	}
}
