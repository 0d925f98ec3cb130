package file

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAFileIsSplicedAndValidatedUntilItIsTruncatedOrClosed(t *testing.T) {
	local := Closing(t, os.NewFile(uintptr(Must(unix.MemfdCreate("file", unix.MFD_CLOEXEC))), "file"))
	Must(local.WriteString("0123456789"))
	f := Must(New(local, Options{}))
	spliceable := Must(region.CapabilitiesOf(f)).Spliceable
	var pipe splice.Pipe
	if !spliceable.Splice(&pipe, 3, 7) {
		t.Fatal("it was not spliced")
	}
	got := make([]byte, 20)
	WantBytes(t, got[:Must(unix.Read(pipe.Descriptor(), got))], []byte("3456789"))
	pipe.Close()
	Check(t, spliceable.Validate(10))

	Check(t, local.Truncate(9))
	WantError(t, spliceable.Validate(10), errs.ErrRange, "truncated")
	Check(t, f.Close())
	WantError(t, spliceable.Validate(1), errs.ErrClosed)
	if spliceable.Splice(&pipe, 0, 1) {
		t.Error("a closed file was spliced")
	}
}
