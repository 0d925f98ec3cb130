package memcopy

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// cut returns pieces of the given total size, with gaps between them.
func cut(random *rand.Rand, memory []byte, total, largest int) (pieces [][]byte) {
	for total > 0 {
		gap, size := random.IntN(70), min(random.IntN(largest+1), total)
		pieces = append(pieces, memory[gap:gap+size])
		memory, total = memory[gap+size:], total-size
	}
	return pieces
}

func TestTheKernelsAgreeWithTheGenericVersion(t *testing.T) {
	source := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	sizes := []int{3, 63, 300, 5000, 70000}
	var copier Copier
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		dstPiece, srcPiece := sizes[random.IntN(len(sizes))], sizes[random.IntN(len(sizes))]
		total := random.IntN(min(min(dstPiece, srcPiece)*200, 200_000))
		src := cut(random, source, total, srcPiece)

		got, want := make([]byte, len(source)), make([]byte, len(source))
		_ = copier.Copy(cut(rand.New(rand.NewPCG(seed, 1)), got, total, dstPiece), src, seed%2 == 0)
		copyGeneric(cut(rand.New(rand.NewPCG(seed, 1)), want, total, dstPiece), src)
		if !bytes.Equal(got, want) {
			t.Fatalf("seed %d: %d bytes from pieces of up to %d to pieces of up to %d", seed, total, srcPiece, dstPiece)
		}
	}
}

// fenced returns memory between two pages that fault when they are touched.
func fenced(t *testing.T, size int) []byte {
	page := os.Getpagesize()
	mapping, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		err = unix.Mprotect(mapping[page:page+size], unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapping) })
	return mapping[page : page+size]
}

func TestNothingOutsideAPieceIsTouched(t *testing.T) {
	const size = 64 << 10
	src, dst := fenced(t, size), fenced(t, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	var copier Copier
	for _, base := range []int{0, 16<<10 - 100} {
		for n := base; n < base+700; n++ {
			for _, mode := range []Mode{Cached, Streamed} {
				clear(dst)
				_ = copier.Copy([][]byte{dst[:n], dst[size-n:]}, [][]byte{src[size-n:], src[:n]}, mode)
				if !bytes.Equal(dst, bytes.Join([][]byte{src[size-n:], make([]byte, size-2*n), src[:n]}, nil)) {
					t.Fatalf("pieces of %d bytes, streamed %v", n, mode)
				}
			}
		}
	}
}

func TestRunsOfLikePiecesAreGatheredAmongOthers(t *testing.T) {
	const room = 1 << 20
	src, dst := fenced(t, room), fenced(t, room)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	var copier Copier
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var pieces [][]byte
		for range 4 {
			size := []int{64, 2048, 2112, 4096, 4100, 16320}[random.IntN(6)]
			for range random.IntN(14) {
				pieces = append(pieces, src[min(random.IntN(2*room), room-size):][:size])
			}
		}
		want := bytes.Join(pieces, nil)
		clear(dst)
		at := (room - len(want)) &^ 63
		_ = copier.Gather(dst[at:][:len(want)], pieces, Cached)
		if !bytes.Equal(dst, bytes.Join([][]byte{make([]byte, at), want, make([]byte, room-at-len(want))}, nil)) {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestCopyStopsAtTheShorterSide(t *testing.T) {
	var copier Copier
	long := []byte("........")
	_ = copier.Scatter([][]byte{long[:2], nil, long[3:]}, []byte("abcd"), Streamed)
	short := make([]byte, 3)
	_ = copier.Gather(short, [][]byte{[]byte("ab"), nil, []byte("cdef")}, Cached)
	if string(long) != "ab.cd..." || string(short) != "abc" {
		t.Fatalf("got %q and %q", long, short)
	}
}

func TestAdvance(t *testing.T) {
	for n := range 7 {
		rest := Advance([][]byte{[]byte("ab"), nil, []byte("cdef")}, n)
		if got := string(bytes.Join(rest, nil)); got != "abcdef"[n:] {
			t.Errorf("after %d bytes, %q is left", n, got)
		}
	}
}
