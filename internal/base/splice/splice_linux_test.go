package splice

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAPipeHoldsTheWholeRangeOrNothing(t *testing.T) {
	const size = 512 << 10
	content := Noise(1, size+5000)
	file := int(Closing(t, Must(os.Open(TempFile(t, "file", content)))).Fd())
	for off, fits := range map[int]bool{0: true, 1: true, 5000: true, 5001: false, 2 * size: false} {
		var p Pipe
		if filled := p.Fill(file, int64(off), size); filled != fits || p.open != fits {
			t.Fatalf("at offset %d, Fill gave %t and left the pipe open: %t", off, filled, p.open)
		}
		if fits {
			got := make([]byte, 2*size)
			WantBytes(t, got[:Must(unix.Read(p.Descriptor(), got))], content[off:][:size])
		}
		p.Close()
	}
}

func TestPipesAreBounded(t *testing.T) {
	file := int(Closing(t, Must(os.Open(TempFile(t, "file", "x")))).Fd())
	var pipes [maxPipes + 1]Pipe
	for i := range pipes {
		t.Cleanup(pipes[i].Close)
		if filled := pipes[i].Fill(file, 0, 1); filled != (i < maxPipes) {
			t.Fatalf("Fill gave %t for pipe %d", filled, i)
		}
	}
	pipes[0].Close()
	if !pipes[maxPipes].Fill(file, 0, 1) {
		t.Error("closing a pipe has not made room for another")
	}
}
