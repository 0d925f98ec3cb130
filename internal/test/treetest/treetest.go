// Package treetest writes directories from a description, and describes those that tests end up with.
package treetest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Files maps paths to contents. A path that ends in a slash is a directory, and a content that starts with
// "-> " is the target of a link.
type Files map[string]string

// Write makes the files in a new directory, and returns it.
func Write(t testing.TB, files Files) string {
	dir := t.TempDir()
	for name, content := range files {
		parent, _ := filepath.Split(dir + "/" + name)
		Check(t, os.MkdirAll(parent, 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			Check(t, os.Symlink(target, dir+"/"+name))
		} else if !strings.HasSuffix(name, "/") {
			Check(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
		}
	}
	t.Cleanup(func() { // read-only directories could not be removed
		walk(t, dir, func(path, _ string, info fs.FileInfo) {
			if info.IsDir() {
				Check(t, os.Chmod(path, 0o700))
			}
		})
	})
	return dir
}

// Read returns what lies below dir. It names a directory only if that is empty, and hashes long contents.
func Read(t testing.TB, dir string) Files {
	files := make(Files)
	walk(t, dir, func(path, name string, info fs.FileInfo) {
		delete(files, filepath.Dir(name)+"/")
		switch info.Mode().Type() {
		case fs.ModeDir:
			files[name+"/"] = ""
		case fs.ModeSymlink:
			files[name] = "-> " + Must(os.Readlink(path))
		case 0:
			files[name] = string(Must(os.ReadFile(path)))
			if info.Size() > 100 {
				files[name] = fmt.Sprintf("%x", sha256.Sum256([]byte(files[name])))
			}
		default:
			files[name] = info.Mode().Type().String()
		}
	})
	return files
}

// Attributes returns the mode and time of each file and directory below dir.
func Attributes(t testing.TB, dir string) Files {
	attributes := make(Files)
	walk(t, dir, func(_, name string, info fs.FileInfo) {
		if info.Mode().Type() != fs.ModeSymlink {
			attributes[name] = fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano())
		}
	})
	return attributes
}

func walk(t testing.TB, dir string, visit func(path, name string, info fs.FileInfo)) {
	Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir {
			visit(path, path[len(dir)+1:], info)
		}
		return err
	}))
}

// Want ends the test at the first difference.
func Want(t testing.TB, got, want Files) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if content, present := got[name]; !present || content != want[name] {
			t.Fatalf("%q is %q (present: %v), want %q; got %.40q", name, content, present, want[name], got)
		}
	}
	for name := range got {
		if _, wanted := want[name]; !wanted {
			t.Fatalf("%q should not be there", name)
		}
	}
}
