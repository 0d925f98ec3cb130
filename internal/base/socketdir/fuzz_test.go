package socketdir

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// It only makes paths, so that an ID which did escape would touch nothing.
func FuzzIDStaysInTheDirectory(f *testing.F) {
	valid := "ABCDEFGHIJKLMNOPQRST234567"
	for _, id := range []string{
		valid, "", valid[1:], valid + "A", valid + "\n", strings.ToLower(valid), valid[1:] + "\x00",
		"/../../" + valid, valid + "/../..", "/../../" + valid[7:], strings.Repeat("\x1b", 1000),
	} {
		f.Add(id)
	}
	longest := "/" + strings.Repeat("d", maxDir-1)
	f.Fuzz(func(t *testing.T, id string) {
		path, err := Dir(longest).path(id)
		if len(id) != maxID || strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
			WantError(t, err, errs.ErrProtocol)
			WantPlainText(t, err)
			if len(err.Error()) > 1024 {
				t.Fatalf("an error of %d bytes", len(err.Error()))
			}
		} else if filepath.Dir(path) != longest || filepath.Base(path) != prefix+id || len(path) > MaxPath {
			t.Fatalf("got %q and error %v", path, err)
		}
	})
}
