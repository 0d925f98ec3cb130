package hostmem

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyMemoryThatIsAllReadOnlyIsFound(t *testing.T) {
	page := os.Getpagesize()
	protections := []int{unix.PROT_READ | unix.PROT_WRITE, unix.PROT_READ, unix.PROT_READ | unix.PROT_EXEC, unix.PROT_NONE}
	memory, err := Alloc(len(protections) * page)
	for i, protection := range protections {
		err = errors.Join(err, unix.Mprotect(memory[i*page:][:page], protection))
	}
	if err != nil {
		t.Fatal(err)
	}
	defer Free(memory) //nolint:errcheck // the test is over
	for pages, want := range map[[2]int]bool{{0, 1}: false, {0, 2}: false, {1, 2}: true, {1, 3}: true, {2, 4}: false, {3, 4}: false} {
		start, end := uint64(Address(memory))+uint64(pages[0]*page), uint64(Address(memory))+uint64(pages[1]*page)
		if got := scanReadOnly(start, end); got != want {
			t.Errorf("the scan says %v for pages %v", got, pages)
		}
		if got, err := queryReadOnly(start, end); (got != want || err != nil) && !errors.Is(err, unix.ENOTTY) {
			t.Errorf("the query says %v, %v for pages %v", got, err, pages)
		}
	}
}
