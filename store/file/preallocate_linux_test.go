package file_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

func TestPreallocatingKeepsWhatIsThere(t *testing.T) {
	const size = 1 << 20
	path, content := filepath.Join(t.TempDir(), "file"), Noise(1, 5000)
	Check(t, os.WriteFile(path, content, 0o600))
	for _, options := range []file.Options{{Write: true, Size: size}, {Write: true, Size: 100, Preallocate: true}} {
		Check(t, Must(file.Open(path, options)).Close())
		WantBytes(t, Must(os.ReadFile(path)), content)
	}
	WantError(t, ErrOf(file.Open(path, file.Options{Size: size, Preallocate: true})), ferry.ErrDenied, "only a writable file")

	f := Closing(t, Must(file.Open(path, file.Options{Write: true, Size: size, Preallocate: true, NoIOUring: true})))
	if err := f.Fallback(); errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	WantBytes(t, Must(os.ReadFile(path)), append(content, make([]byte, size-len(content))...))
	var stat unix.Stat_t
	Check(t, unix.Stat(path, &stat))
	if stat.Blocks*512 < size {
		t.Errorf("it has only %d blocks", stat.Blocks)
	}
}

// BenchmarkFillingANewFile writes every other block of 256 KiB, directly.
func BenchmarkFillingANewFile(b *testing.B) {
	const size, block = 128 << 20, 256 << 10
	agent := Closing(b, Must(ferry.NewAgent("filler", ferry.Config{})))
	source := Must(agent.Alloc(size / 2)).All()
	for name, preallocate := range map[string]bool{"growing": false, "preallocated": true} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size / 2)
			path := filepath.Join(b.TempDir(), "file")
			for b.Loop() {
				region := Must(agent.Attach(Must(file.Open(path, file.Options{Create: true, Size: size, Direct: true, Preallocate: preallocate}))))
				Check(b, agent.Copy(b.Context(), region.Strided(0, block, 2*block, size/block/2), source, ferry.CopyOptions{}))
				Check(b, errors.Join(region.Close(), os.Remove(path)))
			}
		})
	}
}
