// Package apitest holds the public packages to the record of their API in api.txt, and checks the imports, the style and
// the docs of the whole module.
package apitest

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const root = "../../.."

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestTheAPIIsAsRecorded(t *testing.T) {
	recorded := strings.Split(strings.TrimSpace(string(Must(os.ReadFile("api.txt")))), "\n")
	exported := exportsOfModule(t)
	for _, line := range recorded {
		if !slices.Contains(exported, line) {
			t.Errorf("programs may depend on this, and it has been removed or changed:\n%s", line)
		}
	}
	for _, line := range exported {
		if strings.Contains(line, "/internal/") {
			t.Errorf("this names a type that programs cannot import:\n%s", line)
		} else if !slices.Contains(recorded, line) {
			t.Errorf("this is new. If it is to stay for good, add it to api.txt:\n%s", line)
		}
	}
}

// exportsOfModule covers the files of every platform, in every package that another module can import.
func exportsOfModule(t *testing.T) (lines []string) {
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && isPrivate(entry.Name()):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.SkipObjectResolution)
		if err == nil && file.Name.Name != "main" {
			for _, line := range exportsOf(file) {
				lines = append(lines, filepath.Join("ferry", filepath.Dir(path))+": "+line)
			}
		}
		return err
	}))
	return lines
}

func isPrivate(dir string) bool {
	return dir == "internal" || dir == "testdata" || dir == "vendor" || dir[0] == '.' || dir[0] == '_'
}
