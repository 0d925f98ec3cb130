package apitest

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A group is a folder with all the packages below it, except those that have a row of their own.
type group struct {
	folder string
	// imports are the groups that it may import, beside itself and internal/base. They come before it in the table.
	imports []string
}

// front is what stands on the public API, and may be used by commands and by other such packages.
var front = []string{".", "store", "store/file", "store/s3", "store/azure", "store/cuda", "store/gds", "store/gusli", "transport", "group", "etcd", "metrics", "kernel", "weights", "weights/safetensors"}

// groups is the architecture, from the bottom up. docs/internals/architecture.md says what each group is for.
var groups = []group{
	{"internal/base", nil},
	{"store", nil},
	{"internal/objectstore", []string{"store"}},
	{"internal/nic", nil},
	{"internal/wire", nil},
	{"internal/weights/shard", nil},
	{"internal/driver/kernelring", nil},
	{"internal/driver", []string{"internal/objectstore", "internal/nic"}},
	{"internal/mem", []string{"store", "internal/nic", "internal/wire"}},
	{"internal/transport", []string{"internal/nic", "internal/wire"}},
	{"internal/conn", []string{"internal/wire", "internal/transport"}},
	{"internal/engine", []string{"store", "internal/nic", "internal/wire", "internal/mem", "internal/conn", "internal/transport"}},
	{"internal/group", []string{"store", "internal/wire", "internal/mem", "internal/conn", "internal/transport", "internal/engine"}},

	{".", []string{"internal/mem", "internal/conn", "internal/transport", "internal/engine"}},
	{"store/file", []string{".", "store", "internal/driver"}},
	{"store/s3", []string{".", "store", "internal/objectstore", "internal/driver"}},
	{"store/azure", []string{".", "store", "internal/objectstore", "internal/driver"}},
	{"store/cuda", []string{".", "store", "internal/nic", "internal/wire", "internal/driver", "internal/mem"}},
	{"store/gusli", []string{".", "store"}},
	{"store/gds", []string{".", "store/file", "internal/driver", "internal/mem"}},
	{"transport", []string{".", "internal/nic", "internal/driver", "internal/transport"}},
	{"group", []string{".", "internal/wire", "internal/mem", "internal/conn", "internal/transport", "internal/engine", "internal/group"}},
	{"etcd", []string{".", "internal/wire", "internal/conn"}},
	{"metrics", []string{".", "internal/engine"}},
	{"kernel", []string{".", "store/cuda", "internal/driver/kernelring", "internal/mem", "internal/engine"}},
	{"weights", []string{".", "internal/weights/shard"}},
	{"weights/safetensors", []string{".", "store/file", "store/s3", "store/azure", "weights", "internal/driver", "internal/weights/shard"}},
	{"examples", front},

	{"internal/settings", with(front, "internal/wire", "internal/transport", "internal/conn", "internal/group")},
	{"internal/compat/addr", with(front, "internal/wire", "internal/mem", "internal/engine")},
	{"internal/compat", with(front, "internal/wire", "internal/mem", "internal/conn", "internal/engine", "internal/settings", "internal/compat/addr")},
	{"internal/cp", with(front, "internal/wire", "internal/objectstore", "internal/driver", "internal/mem", "internal/conn", "internal/engine", "internal/group")},
	{"internal/doctor", with(front, "internal/nic", "internal/wire", "internal/driver", "internal/group", "internal/settings", "internal/cp")},
	{"internal/bench", with(front, "internal/driver/kernelring", "internal/objectstore", "internal/driver", "internal/group", "internal/settings")},
	{"cmd", with(front, "internal/driver/kernelring", "internal/wire", "internal/mem", "internal/conn", "internal/group", "internal/settings",
		"internal/compat/addr", "internal/compat", "internal/cp", "internal/doctor", "internal/bench", "internal/weights/shard")},

	{"internal/test", with(front, "internal/nic", "internal/driver")},
	{"store/storetest", []string{".", "internal/test"}},
	{"internal/cmd", with(front, "internal/test")},
}

func with(some []string, more ...string) []string { return slices.Concat(some, more) }

func rowOf(folder string) int {
	return slices.IndexFunc(groups, func(g group) bool { return g.folder == folder })
}

func groupOf(t *testing.T, pkg string) group {
	for folder := pkg; folder != "." || pkg == "."; folder = path.Dir(folder) {
		if row := rowOf(folder); row >= 0 {
			return groups[row]
		}
	}
	t.Fatalf("%s is in no group", pkg)
	return group{}
}

// readImports returns what each package imports on any system, leaving out its tests. Ferry's own start with a dot.
func readImports(t *testing.T) map[string][]string {
	imports := make(map[string][]string)
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		pkg := path.Dir(name)
		list := imports[pkg]
		for _, spec := range Must(parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ImportsOnly)).Imports {
			list = append(list, strings.Replace(strings.Trim(spec.Path.Value, `"`), "github.com/ferry-xfer/ferry", ".", 1))
		}
		imports[pkg] = list
		return nil
	}))
	return imports
}

func TestImportsPointDown(t *testing.T) {
	for row, g := range groups {
		for _, imported := range g.imports {
			if below := rowOf(imported); below < 0 || below >= row {
				t.Errorf("the table lets %s import %s, which is no group before it", g.folder, imported)
			}
		}
	}
	for pkg, imports := range readImports(t) {
		own := groupOf(t, pkg)
		for _, imported := range imports {
			if imported[0] == '.' && !slices.Contains(with(own.imports, own.folder, "internal/base"), groupOf(t, path.Clean(imported)).folder) {
				t.Errorf("%s imports %s, which the table does not allow to %s", pkg, imported, own.folder)
			}
		}
	}
}

func TestTheRootAndGroupLinkOnlyTheStandardLibraryAndXSys(t *testing.T) {
	imports := readImports(t)
	for pending := []string{".", "group"}; len(pending) > 0; pending = pending[1:] {
		pkg := pending[0]
		for _, imported := range imports[pkg] {
			switch host, _, _ := strings.Cut(imported, "/"); {
			case host == ".":
				pending = append(pending, path.Clean(imported))
			case host == "C", strings.Contains(host, ".") && !strings.HasPrefix(imported, "golang.org/x/sys/"):
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
		delete(imports, pkg)
	}
}
