package nixl

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestADescriptorThatHasPassedToAnotherFileStandsForThatOne(t *testing.T) {
	a := start(t, "agent")
	open := func(content []byte) int {
		path := TempFile(t, "file", content)
		fd := Must(unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0))
		t.Cleanup(func() { Check(t, unix.Close(fd)) })
		return fd
	}
	fd := open(Noise(1, 200))
	Check(t, a.Register(Registration{Kind: File, Rows: []Row{{0, 200, uint64(fd)}}, Backends: posix}))
	Check(t, unix.Dup2(open(Noise(2, 100)), fd))
	smaller := []Row{{0, 100, uint64(fd)}}
	Check(t, a.Register(Registration{Kind: File, Rows: smaller, Backends: posix}))
	r, got := a.prepareRead("", File, smaller)
	Check(t, a.run(r))
	WantBytes(t, got, Noise(2, 100))
}

func TestObjectsWithOneDeviceAreToldApartByTheirRows(t *testing.T) {
	var objects table
	small, large := Row{0, 100, 0}, Row{0, 200, 0}
	for edition, name := range []string{"small", "large"} {
		e := &entry{kind: Object, Row: Row{Len: 100 << edition}, end: 100 << edition, edition: uint64(edition), source: name}
		e.region = &engine.Region{Region: region.New(region.Stored, 0, nil)}
		objects.add(e)
	}
	for row, want := range map[Row]string{small: "small", large: "large"} {
		if got, _ := objects.find(Object, row); got.source != want {
			t.Errorf("%v is in %q, not %q", row, got.source, want)
		}
	}
}
