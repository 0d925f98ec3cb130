package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestAnInterruptedLargeFileIsResumed(t *testing.T) {
	if !Aside(t) {
		return
	}
	t.Parallel()
	const size = tree.ResumeAbove + 4<<20
	for _, c := range []struct {
		name           string
		signal         syscall.Signal
		upload, change bool
	}{
		// First, since the server waits out its peer timeout.
		{name: "killed upload", signal: syscall.SIGKILL, upload: true},
		{name: "download", signal: syscall.SIGINT},
		{name: "killed download", signal: syscall.SIGKILL},
		{name: "changed source", signal: syscall.SIGINT, change: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			sh := terminal{t, treetest.Write(t, treetest.Files{"a/f": string(Noise(1, size)), "b/": ""}), []string{"FERRY_TRANSPORT=tcp"}}
			url := sh.serve("--write", ".")
			address := Must(location.Parse(url)).Host()
			proxy := Must(fault.NewProxy(address))
			defer proxy.Close()
			url = strings.Replace(url, address, proxy.Addr(), 1)
			src, dst := url+"a/f", "b"
			if c.upload {
				src, dst = "a/f", url+"b"
			}
			synced := func() bool { return len(Must(filepath.Glob(sh.dir+"/b/.ferry-*.67108864.part"))) == 1 }

			proxy.StallAfter(tree.ResumeAbove + 2<<20)
			first := sh.ferry("cp", src, dst)
			Check(t, first.Start())
			Eventually(t, "the second segment", proxy.Stalled)
			if c.signal == syscall.SIGKILL {
				Eventually(t, "a checkpoint", synced)
			}
			Check(t, first.Process.Signal(c.signal))
			WantError(t, first.Wait(), nil)
			proxy.Resume()
			if !synced() {
				t.Fatalf("got %v", Must(os.ReadDir(sh.dir+"/b")))
			}

			want := []string{"(4.2 MB)", "resumed after 67 MB"}
			if c.change { // in all but its size and time
				rewrite(t, sh.dir+"/a/f", string(Noise(2, size)), Must(os.Stat(sh.dir+"/a/f")).ModTime())
				want = []string{"(71 MB)"}
			}
			wantText(t, sh.succeeds("cp", src, dst), want...)
			wantSameTree(t, sh.dir+"/b", sh.dir+"/a")
		})
	}
}
