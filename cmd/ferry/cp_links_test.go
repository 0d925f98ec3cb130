package main

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

const (
	repository = "hub/models--org--name/"
	snapshot   = repository + "snapshots/c0ffee/"
)

var (
	sharedBlob = "blobs/ab/" + strings.Repeat("ab", 32)
	// hubCache is laid out as huggingface_hub does it, with the weights in the store that repositories share.
	hubCache = treetest.Files{
		snapshot + "config.json": "-> ../../blobs/1c", snapshot + "onnx/model.onnx": "-> ../../../blobs/2d",
		snapshot + "model.safetensors": "-> ../../blobs/9f", repository + "blobs/9f": "-> ../../" + sharedBlob,
		repository + "blobs/1c": "config", repository + "blobs/2d": "onnx", "hub/" + sharedBlob: "weights",
	}
	snapshotFiles = treetest.Files{"config.json": "config", "onnx/model.onnx": "onnx", "model.safetensors": "weights"}
)

func TestAHuggingFaceSnapshotArrivesAsFiles(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, nil)
	sh := terminal{t, treetest.Write(t, hubCache), store.Env()}
	sh.succeeds("cp", "-r", "hub", "s3://bucket")
	served := sh.serve(snapshot)
	for _, sources := range [][]string{
		{snapshot},
		{snapshot + "config.json", snapshot + "onnx", snapshot + "model.safetensors"},
		{served},
		{served + "config.json", served + "onnx", served + "model.safetensors"},
		{sh.serve(repository) + "snapshots/c0ffee"},
		{"s3://bucket/" + snapshot},
	} {
		dst := t.TempDir()
		if len(sources) == 1 {
			dst += "/new"
		}
		sh.succeeds(append(append([]string{"cp", "-r"}, sources...), dst)...)
		treetest.Want(t, treetest.Read(t, dst), snapshotFiles)
	}

	for key, src := range map[string]string{"local": snapshot, "served": served} {
		sh.succeeds("cp", "-r", src, "s3://bucket/"+key)
		for name, content := range snapshotFiles {
			wantText(t, string(store.Get(key+"/"+name)), content)
		}
		wantText(t, sh.succeeds("cp", "-r", src, "s3://bucket/"+key), "Copied 0 files", "skipped 3")
	}
	one := t.TempDir()
	sh.succeeds("cp", served+"model.safetensors", one)
	treetest.Want(t, treetest.Read(t, one), treetest.Files{"model.safetensors": "weights"})

	whole := t.TempDir()
	sh.succeeds("cp", "-r", "hub", whole)
	treetest.Want(t, treetest.Read(t, whole), hubCache)
}

func TestAServedSnapshotGivesAwayOnlyItsOwnBlobs(t *testing.T) {
	t.Parallel()
	files := treetest.Files{
		"token": "secret", repository + "refs/main": "secret", repository + "blobs/other": "secret", "hub/blobs/token": "secret",
		repository + "blobs/link": "-> ../../../token", repository + "blobs/dir/f": "secret",
		snapshot + "ref": "-> ../../refs/main", snapshot + "chain": "-> ../../blobs/link", snapshot + "dir": "-> ../../blobs/dir",
		snapshot + "higher": "-> ../../../blobs/token", snapshot + "back": "-> ../../blobs/../refs/main",
		"upload/one": "-> ../../blobs/other", "upload/blobs/two": "-> ../../" + sharedBlob,
	}
	maps.Copy(files, hubCache)
	sh := terminal{T: t, dir: treetest.Write(t, files)}
	url := sh.serve("--write", snapshot)
	for _, name := range []string{"ref", "chain", "dir", "dir/f", "higher", "back"} {
		sh.fails("escapes", "cp", url+name, "new")
		sh.fails("escapes", "cp", "-rL", url+name, "new")
	}
	sh.fails("does not make a link", "cp", "-P", "upload/one", url)
	sh.fails("does not make a link", "cp", "-P", "upload/blobs/two", sh.serve("--write", repository)+"blobs")
	treetest.Want(t, treetest.Read(t, sh.dir), files)

	// An upload replaces the link, and never writes to the blob.
	sh.succeeds("cp", "token", url+"config.json")
	files[snapshot+"config.json"] = "secret"
	treetest.Want(t, treetest.Read(t, sh.dir), files)
}

func TestALinkThatLeavesTheTreeNeedsAFlag(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, nil)
	sh := terminal{t, treetest.Write(t, treetest.Files{
		"top/a/f": "f", "top/a/in": "-> f", "top/a/out": "-> ../blobs/g", "top/a/sub/dir": "-> ../../blobs", "top/blobs/g": "g",
	}), store.Env()}
	sh.succeeds("cp", "-r", "top", "s3://bucket")
	for _, top := range []string{"top/", sh.serve("top"), "s3://bucket/top/"} {
		dst := t.TempDir()
		wantText(t, sh.fails(`"../blobs/g"`, "cp", "-r", top+"a", dst+"/plain"), "-L", "-P", "2 failed")
		sh.fails("give -L", "cp", "-r", top+"a/in", dst+"/plain")
		sh.succeeds("cp", "-rL", top+"a", dst+"/followed")
		sh.succeeds("cp", "-rP", top+"a", dst+"/kept")
		treetest.Want(t, treetest.Read(t, dst), treetest.Files{
			"plain/f": "f", "plain/in": "-> f", "plain/sub/": "",
			"followed/f": "f", "followed/in": "f", "followed/out": "g", "followed/sub/dir/g": "g",
			"kept/f": "f", "kept/in": "-> f", "kept/out": "-> ../blobs/g", "kept/sub/dir": "-> ../../blobs",
		})

		together := t.TempDir()
		sh.succeeds("cp", "-r", top+"a", top+"blobs", together)
		treetest.Want(t, treetest.Read(t, together), treetest.Read(t, sh.dir+"/top"))
	}
}

func TestALinkThatLeavesByWayOfAnotherNeedsAFlag(t *testing.T) {
	t.Parallel()
	kept := treetest.Files{"f": "f", "sub/g": "g", "self": "-> .", "in": "-> sub/../f"}
	sh := terminal{T: t, dir: treetest.Write(t, kept)}
	Check(t, os.Symlink("self/../outside", sh.dir+"/out"))
	dst := t.TempDir()
	wantText(t, sh.fails(`"self/../outside"`, "cp", "-r", ".", dst), "-L", "1 failed")
	treetest.Want(t, treetest.Read(t, dst), kept)
}

func TestFollowingLinksComesToAnEnd(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{
		"a/f": "f", "a/sub/self": "-> .", "a/up": "-> ..", "a/there": "-> ../c", "c/back": "-> ../a", "a/copy": "-> ../b",
		"a/loop": "-> loop", "a/dangling": "-> ../absent",
	})}
	wantText(t, sh.fails("6 failed", "cp", "-rL", "a", "b"), "a directory that it is in", "into itself", "too many levels", "no such file")
	treetest.Want(t, treetest.Read(t, sh.dir+"/b"), treetest.Files{"f": "f", "sub/": "", "there/": ""})
}
