package main

import (
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// Trying them all takes minutes, but a list that has fallen behind the code shows at once.
func TestEveryGuardIsStillInTheCode(t *testing.T) {
	for _, g := range guards {
		dir := t.TempDir()
		_, err := g.writeOverlay("../../..", dir)
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), filepath.Join(dir, editedFile), nil, parser.SkipObjectResolution)
		}
		if err != nil {
			t.Errorf("%s: %v", g.description, err)
		}
	}
}

// Subtests are named at run time, so for them this only looks for the name in the source of the package or of the suite.
func TestEveryGuardsTestStillExists(t *testing.T) {
	sources := make(map[string]string)
	sourceOf := func(pkg string) string {
		if sources[pkg] == "" {
			for _, name := range Must(filepath.Glob(filepath.Join("../../..", pkg, "*.go"))) {
				sources[pkg] += string(Must(os.ReadFile(name)))
			}
		}
		return sources[pkg]
	}
	for _, g := range guards {
		names := strings.Split(g.test, "/")
		if !regexp.MustCompile(`func (Test|Fuzz)?\w*(` + strings.Trim(names[0], "^$") + `)`).MatchString(sourceOf(g.pkg)) {
			t.Errorf("%s: %s has no test %s", g.description, g.pkg, names[0])
		}
		for _, name := range names[1:] {
			written := regexp.MustCompile(strings.ReplaceAll(strings.Trim(name, "^$"), "_", "[_ ]"))
			if !written.MatchString(sourceOf(g.pkg)) && !written.MatchString(sourceOf(suite)) {
				t.Errorf("%s: %s has no subtest %s", g.description, g.pkg, name)
			}
		}
	}
}
