package main

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// Trying them all takes minutes, but a list that has fallen behind the code shows at once.
func TestEveryGuardIsStillInTheCode(t *testing.T) {
	for _, g := range guards {
		if _, err := g.writeOverlay("../../..", t.TempDir()); err != nil {
			t.Errorf("%s: %v", g.description, err)
		}
	}
}
