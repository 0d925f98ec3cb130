package copybench

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestFilesAreWrittenInFullBeforeTheyAreRead(t *testing.T) {
	files := &Files{Count: 2, Dir: t.TempDir()}
	Check(t, withRunner(t.Context(), smallSweep("READ", "scatter"), files, func(context.Context, *runner, string) error {
		both := slices.Concat(Must(os.ReadFile(files.files[0].path)), Must(os.ReadFile(files.files[1].path)))
		if len(both) != 2*328*100 || !initialPattern.Matches(both, 0) {
			t.Errorf("the files hold %d bytes, and not all the right ones", len(both))
		}
		return nil
	}))
}

func TestFioIsGivenTheSameWork(t *testing.T) {
	for _, c := range []struct {
		config            Config
		batch, poolBlocks int
		want              string
	}{
		{Config{Op: "WRITE", Threads: 2, Depth: 3}, 8, 0, "--rw=write --numjobs=2 --iodepth=24 --size=98304 --offset_increment=49152"},
		{Config{Op: "READ", Layout: "scatter", Threads: 1, Depth: 2}, 200, 1000, "--rw=randread --readonly --iodepth=128 --iodepth_batch_submit=128 --size=4096000"},
	} {
		files := Files{Count: 2, Direct: true, files: make([]*dataFile, 2), storage: storage{&node{config: &c.config}}}
		flags := files.fioFlags(baselineRound{plan: plan{Shape: shape{4096, c.batch}, PoolBlocks: c.poolBlocks}}, time.Second)
		for want := range strings.FieldsSeq(c.want + " --ioengine=io_uring --bs=4096 --direct=1 --runtime=1000ms") {
			if !slices.Contains(flags, want) {
				t.Errorf("%s is missing from %v", want, flags)
			}
		}
	}
}

func TestFioRunsForLongerIfAStallTakesAllItsTime(t *testing.T) {
	files := Files{Count: 1, storage: storage{&node{config: &Config{Op: "READ", Threads: 1, Depth: 1}}}}
	withFioThatMovesIn := func(runtime string) (cost, error) {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		Check(t, os.WriteFile(filepath.Join(dir, "fio"), []byte(`#!/bin/sh
			case "$*" in *--runtime=`+runtime+`*) speed=4096 ;; *) speed=0 ;; esac
			echo '{"jobs": [{"read": {"bw_bytes": '$speed'}}]}'`), 0o700))
		return files.fio(t.Context(), baselineRound{plan: plan{Shape: shape{4096, 1}}, took: time.Second})
	}
	if took := Must(withFioThatMovesIn("4000ms")).wall; took != 1e9 {
		t.Errorf("a block took %v ns, at one a second", took)
	}
	WantError(t, ErrOf(withFioThatMovesIn("never")), nil, "moved nothing in 1m4s")
}
