package local

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestASplicedSourceIsValidOnlyWhileItIsUnchanged(t *testing.T) {
	f := Closing(t, os.NewFile(uintptr(Must(unix.MemfdCreate("source", unix.MFD_CLOEXEC))), "source"))
	Check(t, f.Truncate(minSpliceable))
	info := Must(f.Stat())
	spliceable := Must(region.CapabilitiesOf(snapshot{f, tree.Entry{Size: info.Size(), ModTime: info.ModTime()}}.store(info))).Spliceable
	Check(t, spliceable.Validate(1))
	Check(t, f.Truncate(minSpliceable+1))
	WantError(t, spliceable.Validate(1), errChanged)
}
