package ferry_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// A layering has the row of each package in the table of docs/architecture.md.
type layering map[string]int

func readLayering(t *testing.T) layering {
	_, section, _ := strings.Cut(string(Must(os.ReadFile("docs/architecture.md"))), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows, quoted := make(layering), regexp.MustCompile("`([^`]+)`")
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(section, -1) {
		for _, name := range quoted.FindAllStringSubmatch(cell, -1) {
			Check(t, ErrOf(os.Stat(name[1])))
			rows[name[1]] = row
		}
	}
	return rows
}

// rowOf gives a package that is not listed the row of the one above it.
func (l layering) rowOf(t *testing.T, dir string) int {
	for listed := dir; ; {
		if row, ok := l[listed]; ok {
			return row
		}
		listed = path.Dir(listed)
		if listed == "." {
			t.Fatalf("the table in docs/architecture.md lacks %s", dir)
		}
	}
}

// readImports returns what each package imports on any system, leaving out its tests. Ferry's own are relative to the root.
func readImports(t *testing.T) map[string][]string {
	imports := make(map[string][]string)
	Check(t, filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		dir := path.Dir(name)
		list := imports[dir]
		for _, spec := range Must(parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)).Imports {
			list = append(list, strings.Replace(strings.Trim(spec.Path.Value, `"`), "github.com/ferry-xfer/ferry", ".", 1))
		}
		imports[dir] = list
		return nil
	}))
	return imports
}

func TestImportsPointDown(t *testing.T) {
	rows := readLayering(t)
	for dir, imports := range readImports(t) {
		row := rows.rowOf(t, dir)
		for _, imported := range imports {
			if imported[0] == '.' && rows.rowOf(t, path.Clean(imported)) < row {
				t.Errorf("%s imports %s, which is above it in docs/architecture.md", dir, imported)
			}
		}
	}
}

func TestTheRootAndGroupLinkOnlyTheStandardLibraryAndXSys(t *testing.T) {
	imports := readImports(t)
	for pending := []string{".", "group"}; len(pending) > 0; pending = pending[1:] {
		dir := pending[0]
		for _, imported := range imports[dir] {
			switch host, _, _ := strings.Cut(imported, "/"); {
			case host == ".":
				pending = append(pending, path.Clean(imported))
			case host == "C", strings.Contains(host, ".") && !strings.HasPrefix(imported, "golang.org/x/sys/"):
				t.Errorf("%s imports %s", dir, imported)
			}
		}
		delete(imports, dir)
	}
}
