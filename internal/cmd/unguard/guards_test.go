package main

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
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
