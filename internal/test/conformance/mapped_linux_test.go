package conformance_test

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMappedMemory(t *testing.T) {
	if Aside(t) {
		conformance.Run(t, conformance.Harness{Path: "shm", Config: only(ferry.Shm()), Mappable: true, NewRegion: allocated})
	}
}

// allocated reaches a region by a second mapping of its pages, which outlasts it.
func allocated(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
	if len(content) < 1<<20 { // too small to be mappable
		return Must(agent.Register(content)), conformance.PlainMemory(content)
	}
	region, size := Must(agent.Alloc(int64(len(content)))), uintptr(len(content))
	copy(region.Bytes(), content)
	alias := Must(unix.MremapPtr(unsafe.Pointer(&region.Bytes()[0]), 0, nil, size, unix.MREMAP_MAYMOVE))
	t.Cleanup(func() { Check(t, unix.MunmapPtr(alias, size)) })
	return region, conformance.PlainMemory(unsafe.Slice((*byte)(alias), size))
}
