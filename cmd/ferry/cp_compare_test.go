package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func rewrite(t *testing.T, path, content string, modified time.Time) {
	Check(t, os.WriteFile(path, []byte(content), 0o644))
	Check(t, os.Chtimes(path, time.Time{}, modified))
}

func TestARoundedTimeNeitherCopiesAgainNorHidesAChange(t *testing.T) {
	t.Parallel()
	second := time.Unix(1_700_000_001, 0)
	for _, rounded := range []time.Time{second, second.Add(-time.Second), second.Add(time.Second)} { // as by ext3, FAT and Windows
		sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/": "", "b/": ""})}
		for _, locations := range [][2]string{{"a/f", "b"}, {sh.serve("a") + "f", sh.serve("--write", "b")}} {
			rewrite(t, sh.dir+"/a/f", "one", second.Add(time.Second/2))
			rewrite(t, sh.dir+"/b/f", "one", rounded)
			wantText(t, sh.succeeds("cp", locations[0], locations[1]), "skipped 1")

			rewrite(t, sh.dir+"/a/f", "two", second.Add(time.Second*3/4))
			rewrite(t, sh.dir+"/b/f", "one", rounded)
			wantText(t, sh.succeeds("cp", locations[0], locations[1]), "Copied 1 file")
			treetest.Want(t, treetest.Read(t, sh.dir+"/b"), treetest.Files{"f": "two"})
		}
	}
}

func TestChecksumGoesByContent(t *testing.T) {
	t.Parallel()
	sh := terminal{t, treetest.Write(t, treetest.Files{"a/": "", "local/": ""}), s3test.Fake(t, nil).Env()}
	first, later := time.Unix(1_700_000_000, 1), time.Unix(1_700_000_099, 1)
	for _, dst := range []string{"local/", sh.serve("--write", t.TempDir()), "s3://bucket/"} {
		back := t.TempDir()
		rewrite(t, sh.dir+"/a/changed", "one", first)
		rewrite(t, sh.dir+"/a/touched", "one", first)
		sh.succeeds("cp", "-r", "a/.", dst)
		sh.succeeds("cp", "-r", dst+".", back)
		rewrite(t, sh.dir+"/a/changed", "two", first)
		rewrite(t, sh.dir+"/a/touched", "one", later)

		wantText(t, sh.succeeds("cp", "-r", "--checksum", "--dry-run", "a/.", dst), "changed -> ", "Would copy 1 file ")
		wantText(t, sh.succeeds("cp", "-r", "--checksum", "a/.", dst), "Copied 1 file ", "skipped 1")
		wantText(t, sh.succeeds("cp", "-r", "--checksum", dst+".", back), "Copied 1 file ", "skipped 1")
		treetest.Want(t, treetest.Read(t, back), treetest.Files{"changed": "two", "touched": "one"})
	}
	wantSameTree(t, sh.dir+"/local", sh.dir+"/a")
}

func TestADryRunChangesNothing(t *testing.T) {
	t.Parallel()
	abandoned := "b/.ferry-" + strings.Repeat("A", 26) + ".part"
	sh := terminal{t, treetest.Write(t, treetest.Files{"a/same": "same", "b/": "", abandoned: ""}), s3test.Fake(t, nil).Env()}
	sh.succeeds("cp", "a/same", "b")
	sh.succeeds("cp", "a/same", "s3://bucket")
	Check(t, os.MkdirAll(sh.dir+"/a/new/deep", 0o755))
	Check(t, os.Symlink("../same", sh.dir+"/a/new/link"))
	rewrite(t, sh.dir+"/a/new/deep/f", "12345", time.Unix(1, 1))
	rewrite(t, sh.dir+"/"+abandoned, "", time.Unix(1, 1))
	files, attributes, objects := treetest.Read(t, sh.dir), treetest.Attributes(t, sh.dir), sh.succeeds("ls", "s3://bucket")

	for _, dst := range []string{"b/", sh.serve("--write", "b"), "s3://bucket/"} {
		wantText(t, sh.succeeds("cp", "-r", "--dry-run", "a/.", dst), "a/./new/deep/f -> ", "/new/link\n", "Would copy 2 files (5 B); skipped 1")
		wantText(t, sh.succeeds("cp", "-r", "--dry-run", "a", dst+"absent"), "/absent/same\n", "Would copy 3 files (9 B)")
	}
	sh.fails("read-only", "cp", "--dry-run", "a/same", sh.serve("b"))
	treetest.Want(t, treetest.Read(t, sh.dir), files)
	treetest.Want(t, treetest.Attributes(t, sh.dir), attributes)
	WantBytes(t, []byte(sh.succeeds("ls", "s3://bucket")), []byte(objects))
}
