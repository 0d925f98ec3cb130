package nic

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestWatchersHearOnlyNews(t *testing.T) {
	var w Watchers
	var early, late []PortEvent
	w.Watch(func(e PortEvent) { early = append(early, e) })
	report := func(events ...PortEvent) {
		for _, e := range events {
			w.Report(e)
		}
	}
	report(PortUp, PortReaddressed, PortDown, PortDown, PortReaddressed)
	stop := w.Watch(func(e PortEvent) { late = append(late, e) })
	report(PortUp)
	stop()
	report(PortFatal, PortUp, PortFatal)
	if !slices.Equal(early, []PortEvent{PortReaddressed, PortDown, PortUp, PortFatal}) || !slices.Equal(late, []PortEvent{PortDown, PortUp}) {
		t.Fatalf("got %q and %q", early, late)
	}
}

func TestPCIAddress(t *testing.T) {
	for path, want := range map[string]string{
		"pci0000:15/0000:15:01.0/0000:16:00.0/0000:18:00.1/infiniband/mlx5_0": "0000:18:00.1",
		"pci10000:00/10000:00:02.0/virtio1/net/eth0":                          "10000:00:02.0",
		"virtual/infiniband/rxe0":                                             "",
	} {
		sysfs := t.TempDir()
		Check(t, os.MkdirAll(filepath.Join(sysfs, path), 0o700))
		Check(t, os.Symlink(path, sysfs+"/entry"))
		if got := PCIAddress(sysfs + "/entry"); got != want {
			t.Errorf("%s: got %q", path, got)
		}
	}
}
