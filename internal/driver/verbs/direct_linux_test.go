package verbs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const directPCI, nearGPU, farGPU = "0009:03:00.0", "0009:06:00.0", "0009:41:00.0"

// openAsDirect gives a NIC a Data Direct function, which registers host memory the ordinary way.
func openAsDirect(t *testing.T) *device {
	d, sysfs := openOne(t), t.TempDir()
	usualDevices, usualCall := pciDevices, regDirectMR
	t.Cleanup(func() { pciDevices, regDirectMR = usualDevices, usualCall })
	pciDevices = sysfs
	for address, bridges := range map[string]string{directPCI: "0009:00:00.0/0009:02:00.0", nearGPU: "0009:00:00.0/0009:02:01.0", farGPU: "0009:00:01.0"} {
		path := filepath.Join(sysfs, "pci0009:00", bridges, address)
		Check(t, os.MkdirAll(path, 0o700))
		Check(t, os.Symlink(path, filepath.Join(sysfs, address)))
	}
	regDirectMR.address = purego.NewCallback(func(domain, offset, size, base, _, flags, direct uintptr) uintptr {
		if direct != accessDataDirect {
			return 0
		}
		return regMR.call(domain, offset, size, base, flags)
	})
	Check(t, d.openDirect(directPCI))
	return d
}

// onGPU describes host memory as a GPU's, with its address for the offset in the dma-buf.
func onGPU(memory nic.Memory, pci string) nic.Memory {
	memory.GPU = &nic.GPU{PCI: pci, DMABuf: -1, Offset: int64(memory.Address), PCIeDMABuf: func() (int, error) {
		return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}}
	return memory
}

// A flushCounter counts the operations that a queue starts.
type flushCounter struct {
	nic.Queue
	started int
	full    bool
}

func (c *flushCounter) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	if c.full {
		return 0, nil
	}
	started, err := c.Queue.Post(id, write, ops, segments)
	c.started += started
	return started, err
}

func TestNICFlushesReadsThroughDataDirect(t *testing.T) {
	const size = 3000
	d := openAsDirect(t)
	l := newLoop(t, d, d, size)
	q := l.a.(*directQueue)
	flushes := &flushCounter{Queue: q.loopback}
	q.loopback = flushes
	Must(q.Post(1, true, l.to, l.from))
	Check(t, l.await(q))
	read := func(pci string) []byte {
		bytes, memory := allocate(t, size)
		r := closing(t, Must(d.Register(onGPU(memory, pci), nic.LocalWrite)))
		Must(q.Post(7, false, l.to, []nic.Segment{{Address: uint64(memory.Address), Size: size, Local: r.Local()}}))
		return bytes
	}

	bytes := read(farGPU)
	Check(t, l.await(q))
	WantBytes(t, bytes, Noise(1, size))
	if flushes.started != 0 {
		t.Fatal("a write, or a read that went the ordinary way, was flushed")
	}

	flushes.full, bytes = true, read(nearGPU)
	Eventually(t, "the NIC's completion", func() bool {
		if Must(q.Poll(l.events)) > 0 {
			t.Fatal("the read is done before its flush")
		}
		return len(q.due) == 1
	})
	flushes.full = false
	Check(t, ErrOf(q.Poll(l.events)))
	Check(t, l.await(q))
	WantBytes(t, bytes, Noise(1, size))
	if want := (nic.Event{Kind: nic.Done, Number: 7}); flushes.started != 1 || l.events[0] != want {
		t.Fatalf("got %d flushes, and %+v", flushes.started, l.events[0])
	}
}

func TestNICWhoseDataDirectFailsIsAnOrdinaryOne(t *testing.T) {
	working := openAsDirect(t)
	if got := working.Info().PCI; got != directPCI {
		t.Errorf("a NIC with Data Direct is at %q", got)
	}
	_, memory := allocate(t, 1)
	from := nic.Segment{Address: uint64(memory.Address), Size: 1, Local: closing(t, Must(working.Register(memory, nic.LocalWrite))).Local()}
	WantError(t, working.tryFlush(nic.Target{}, from), nil, "remote access error")

	p := *working.port.Load()
	p.directPCI = "0009:7f:00.0" // which sysfs lacks
	d := closing(t, Must(newDevice(p, working.options)))
	if info := d.Info(); d.direct != nil || info.PCI != p.pci || !strings.Contains(info.Detail, "no data-direct (sysfs") {
		t.Errorf("got %+v", info)
	}
}

func TestNICWithDataDirectKeepsTheContract(t *testing.T) {
	nictest.NeedNIC(t)
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) {
		d := openAsDirect(t)
		return d, d
	})
}
