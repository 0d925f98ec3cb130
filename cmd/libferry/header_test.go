//go:build cgo

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func namesIn(files, pattern string) (names []string) {
	for _, file := range Must(filepath.Glob(files)) {
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(Must(os.ReadFile(file)), -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}

// The C compiler has compared the types already: see exports.h.
func TestHeadersDeclareExactlyTheExports(t *testing.T) {
	declared, exported := namesIn("*.h", `(?m)^ferry_status (\w+)\(`), namesIn("*.go", `(?m)^//export (\w+)$`)
	if !slices.Contains(declared, "ferry_close") {
		t.Fatalf("found only these prototypes: %v", declared)
	}
	for _, name := range declared {
		if !slices.Contains(exported, name) {
			t.Errorf("%s is declared and not exported", name)
		}
	}
	for _, name := range exported {
		if !slices.Contains(declared, name) {
			t.Errorf("%s is exported and not declared", name)
		}
	}
}

func TestNoExportLetsAPanicOut(t *testing.T) {
	contained := namesIn("*.go", `(?m)^//export (\w+)\nfunc [^{]*\{\n\treturn call\(`)
	for _, name := range namesIn("*.go", `(?m)^//export (\w+)$`) {
		if !slices.Contains(contained, name) {
			t.Errorf("the body of %s is not all within call", name)
		}
	}
	var missing *agent
	WantError(t, catchPanic(func() error { return missing.Close() }), nil, "internal error", "nil pointer")
}
