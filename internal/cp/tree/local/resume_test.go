package local

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A writer is a copy of a file "f" of 8 bytes.
type writer struct {
	*testing.T
	*tree.Entry
	agent  *ferry.Agent
	finish tree.Finish
}

func begin(t *testing.T, dir, version string, holes ...tree.Range) writer {
	agent := Closing(t, Must(ferry.NewAgent("test", ferry.Config{})))
	batch := []tree.Entry{{Path: "f", Mode: 0o644, Size: 8, Version: version, Holes: holes}}
	finish := Must(New(agent, dir).Create(Context(t), ".", batch))
	Check(t, batch[0].Err)
	return writer{t, &batch[0], agent, finish}
}

func (w writer) write(offset int64, text string) {
	src := Must(w.agent.Register([]byte(text)))
	Check(w, w.agent.Copy(Context(w), w.Bytes.Region.Range(offset, src.Size()), src.All(), ferry.CopyOptions{}))
	Check(w, w.Completed(Context(w), offset+src.Size()))
}

func (w writer) end(err error) {
	w.Err = err
	Check(w, w.finish(Context(w)))
}

func (w writer) wantResume(offset int64) {
	w.Helper()
	if w.Resume != offset {
		w.Errorf("it resumes from %d, want %d", w.Resume, offset)
	}
}

// interrupted returns a directory, and the temporary file in it that has the first half of version "one".
func interrupted(t *testing.T) (dir, temporary string) {
	dir = t.TempDir()
	w := begin(t, dir, "one")
	w.write(0, "1234")
	w.end(tree.ErrInterrupted)
	return dir, Must(filepath.Glob(dir + "/.ferry-*.4.part"))[0]
}

func TestNothingPastACheckpointIsTrusted(t *testing.T) {
	dir, temporary := interrupted(t)
	Check(t, os.WriteFile(temporary, []byte("1234junk"), 0))
	w := begin(t, dir, "one", tree.Range{Offset: 4, Size: 3})
	w.wantResume(4)
	w.write(7, "8")
	w.end(nil)
	treetest.Want(t, treetest.Read(t, dir), treetest.Files{"f": "1234\x00\x00\x008"})
}

func TestASuspectTemporaryFileIsNotResumed(t *testing.T) {
	outside := TempFile(t, "outside", "1234")
	for name, spoil := range map[string]func(temporary string) error{
		"other version": func(string) error { return nil },
		"short":         func(temporary string) error { return os.Truncate(temporary, 3) },
		"link":          func(temporary string) error { return errors.Join(os.Remove(temporary), os.Symlink(outside, temporary)) },
		"hard link":     func(temporary string) error { return errors.Join(os.Remove(temporary), os.Link(outside, temporary)) },
		"too old": func(temporary string) error {
			return os.Chtimes(temporary, time.Time{}, time.Now().Add(-tree.KeptFor-time.Minute))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, temporary := interrupted(t)
			Check(t, spoil(temporary))
			version := "one"
			if name == "other version" {
				version = "two"
			}
			w := begin(t, dir, version)
			w.wantResume(0)
			w.write(0, "abcdefgh")
			w.end(nil)
			treetest.Want(t, treetest.Read(t, dir), treetest.Files{"f": "abcdefgh"})
		})
	}
	WantBytes(t, Must(os.ReadFile(outside)), []byte("1234"))
}

func TestATemporaryFileThatIsStillLockedIsWaitedFor(t *testing.T) {
	dir := t.TempDir()
	first := begin(t, dir, "one")
	first.write(0, "1234")
	second := make(chan writer)
	go func() { second <- begin(t, dir, "one") }()
	WantPending(t, second, "the second copy")
	first.end(tree.ErrInterrupted)

	w := Await(t, second, "the second copy")
	w.wantResume(4)
	w.end(errors.New("the disk is full"))
	treetest.Want(t, treetest.Read(t, dir), nil)
}

func TestAFinishedCopyRemovesTheTemporaryFileOfOneThatItOverlaps(t *testing.T) {
	for _, lostFirst := range []bool{true, false} {
		dir := t.TempDir()
		lost := begin(t, dir, "one")
		lost.write(0, "1234")
		next := begin(t, dir, "two")
		next.write(0, "abcdefgh")
		if lostFirst {
			lost.end(tree.ErrInterrupted)
		}
		next.end(nil)
		if !lostFirst {
			lost.end(tree.ErrInterrupted)
		}
		treetest.Want(t, treetest.Read(t, dir), treetest.Files{"f": "abcdefgh"})
	}
}

func TestOnlyTheLargestHolesAreKept(t *testing.T) {
	const unit = 1 << 20
	f := Closing(t, Must(os.Create(t.TempDir()+"/f")))
	for _, at := range []int64{2, 4, 8} {
		Must(f.WriteAt(bytes.Repeat([]byte{1}, unit), at*unit))
	}
	Check(t, f.Truncate(10*unit))
	got := findHoles(f, 10*unit, 2)
	if len(got) != 2 || got[0] != (tree.Range{Size: 2 * unit}) || got[1] != (tree.Range{Offset: 5 * unit, Size: 3 * unit}) {
		t.Fatalf("got %v", got)
	}
}

func TestASourceWithWholeSecondsIsReadOnlyOnceAChangeWouldShow(t *testing.T) {
	dir, modified := treetest.Write(t, treetest.Files{"f": "f"}), time.Now().Add(-time.Second).Truncate(time.Second)
	Check(t, os.Chtimes(dir+"/f", time.Time{}, modified))
	agent := Closing(t, Must(ferry.NewAgent("test", ferry.Config{})))
	Check(t, Must(New(agent, dir).Open(Context(t), []tree.Entry{{Path: "f"}}))(Context(t)))
	if age := time.Since(modified); age < coarsestTick {
		t.Fatalf("it was opened after %v", age)
	}
}
