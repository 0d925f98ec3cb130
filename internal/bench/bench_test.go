package bench

import (
	"bytes"
	"runtime/debug"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAnyPartOfAPatternMatchesTheWhole(t *testing.T) {
	whole := make([]byte, 64)
	Pattern(5).Fill(whole, 0)
	for off := range 20 {
		for size := range 30 {
			part := make([]byte, size)
			Pattern(5).Fill(part, off)
			if !bytes.Equal(part, whole[off:off+size]) {
				t.Fatalf("%d bytes at offset %d differ", size, off)
			}
		}
	}
}

func TestSlowBuildsAreNamed(t *testing.T) {
	for want, setting := range map[string]debug.BuildSetting{
		"race build":        {Key: "-race", Value: "true"},
		"unoptimised build": {Key: "-gcflags", Value: "all=-N -l"},
		"":                  {Key: "-gcflags", Value: "-m -lang=go1.26"},
	} {
		if got := slowBuild([]debug.BuildSetting{setting}); got != want {
			t.Errorf("%v gives %q", setting, got)
		}
	}
}
