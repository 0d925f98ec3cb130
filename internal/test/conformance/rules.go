package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// rules are those of the store contract. Each is checked by calling the store as Ferry would.
var rules = []struct {
	name      string
	appliesTo func(*subject) bool
	check     func(*testing.T, StoreHarness)
}{
	{"Read", always, checkRead},
	{"Write", isWritable, checkWrite},
	{"ReadPastTheEnd", canTruncate, checkReadPastTheEnd},
	{"ConcurrentCalls", always, checkConcurrentCalls},
	{"MemoryIsNotRetained", always, checkMemoryIsNotRetained},
	{"MultiStore", func(s *subject) bool { return s.Batcher != nil && s.MultiStore == s.Batcher }, checkMultiStore},
	{"Parts", isObject, checkParts},
	{"Replace", isWritableObject, checkReplace},
	{"FailedReplace", isWritableObject, checkFailedReplace},
	{"Snapshot", isWritableObject, checkSnapshot},
	{"Verify", isVerifier, checkVerify},
}

func always(*subject) bool             { return true }
func isWritable(s *subject) bool       { return s.writable }
func isObject(s *subject) bool         { return s.Object != nil }
func isWritableObject(s *subject) bool { return s.Object != nil && s.writable }

func isVerifier(s *subject) bool {
	_, ok := s.Object.(store.Verifier)
	return ok
}

type truncater interface{ Truncate(size int64) error }

func canTruncate(s *subject) bool {
	_, ok := s.backing.(truncater)
	return ok
}

const (
	// Neither size is a multiple of any block size.
	storeSize = 300_007
	pieceSize = 10_007

	poisonByte = 0xdd
)

// pieces cuts memory into pieces for the same bytes from off on, last first.
func (s *subject) pieces(memory []byte, off int64) (pieces []store.Piece) {
	for part := range slices.Chunk(memory, pieceSize) {
		pieces = append(pieces, store.Piece{Batcher: s.Batcher, Offset: off, Memory: part})
		off += int64(len(part))
	}
	slices.Reverse(pieces)
	return pieces
}

func (s *subject) read(ctx context.Context, memory []byte, off int64) error {
	switch {
	case s.Batcher != nil:
		return s.Batcher.Move(false, s.pieces(memory, off))
	case s.Object != nil:
		stream, err := s.Object.Get(ctx, off, int64(len(memory)))
		if err != nil {
			return err
		}
		_, err = io.ReadFull(stream, memory)
		return errors.Join(err, stream.Close())
	}
	return repeat(s.store.ReadAt, memory, off)
}

// write replaces an object, so its off must be 0.
func (s *subject) write(ctx context.Context, memory []byte, off int64) error {
	switch {
	case s.Batcher != nil:
		return s.Batcher.Move(true, s.pieces(memory, off))
	case s.Object != nil:
		return s.Object.Replace(ctx, newSource(bytes.NewReader(memory), len(memory)).content())
	}
	return repeat(s.store.(io.WriterAt).WriteAt, memory, off)
}

// repeat calls a plain store for as long as it moves some bytes, as Ferry does.
func repeat(move func([]byte, int64) (int, error), memory []byte, off int64) error {
	for len(memory) > 0 {
		n, err := move(memory, off)
		switch {
		case n < 0 || n > len(memory):
			return fmt.Errorf("the store returned a count of %d for %d bytes", n, len(memory))
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case n < len(memory) && (n == 0 || err != nil):
			return fmt.Errorf("%w: the store stopped at offset %d", ferry.ErrRange, off+int64(n))
		}
		memory, off = memory[n:], off+int64(n)
	}
	return nil
}

// stored returns what the backing holds, up to storeSize bytes.
func (s *subject) stored() []byte {
	content := make([]byte, storeSize)
	n, err := s.backing.ReadAt(content, 0)
	if !errors.Is(err, io.EOF) {
		Check(s.t, err)
	}
	return content[:n]
}

// wantSame fails the test with the rule that has been broken, unless the bytes are the same.
func wantSame(t testing.TB, got, wanted []byte, broken string) {
	t.Helper()
	if !bytes.Equal(got, wanted) {
		t.Error(broken)
		WantBytes(t, got, wanted)
	}
}

// wantLeftAlone overwrites memory as its next user would, and checks that the store does not change it later.
func (s *subject) wantLeftAlone(memory []byte) {
	s.t.Helper()
	copy(memory, Filled(poisonByte, len(memory)))
	time.Sleep(Pause)
	s.close()
	wantSame(s.t, memory, Filled(poisonByte, len(memory)), "the store wrote to memory after its call had returned")
}

func checkRead(t *testing.T, h StoreHarness) {
	content := Noise(1, storeSize)
	s := h.newSubject(t, content)
	// The memory is not aligned, and the store must keep within it.
	memory := make([]byte, storeSize+2)
	for _, r := range []struct{ off, n int }{{0, 1}, {storeSize - 1, 1}, {4095, 70_001}, {0, storeSize}} {
		clear(memory)
		Check(t, s.read(Context(t), memory[1:1+r.n], int64(r.off)))
		wantSame(t, memory[1:1+r.n], content[r.off:][:r.n], "a read returned before the right bytes were in memory")
		wantSame(t, []byte{memory[0], memory[1+r.n]}, []byte{0, 0}, "a read wrote outside its memory")
	}
	s.wantLeftAlone(memory)
}

func checkWrite(t *testing.T, h StoreHarness) {
	content := Noise(1, storeSize)
	s, off, n := h.newSubject(t, content), 4095, 70_001
	if s.Object != nil {
		off, n = 0, storeSize
	}
	memory := Noise(2, n)
	copy(content[off:], memory)
	Check(t, s.write(Context(t), memory, int64(off)))
	wantSame(t, s.stored(), content, "a write returned before exactly its bytes were stored")
	wantSame(t, memory, Noise(2, n), "a write changed its memory")

	copy(memory, Filled(poisonByte, n))
	back := make([]byte, storeSize)
	Check(t, s.read(Context(t), back, 0))
	wantSame(t, back, content, "a read did not return what had been written")
	s.wantLeftAlone(memory)
	wantSame(t, s.stored(), content, "the store read memory after its write had returned")
}

// Only the last piece fails, so a store that returns at the first error may still be filling the others.
func checkReadPastTheEnd(t *testing.T, h StoreHarness) {
	s, memory := h.newSubject(t, Noise(1, storeSize)), make([]byte, storeSize)
	Check(t, s.backing.(truncater).Truncate(storeSize-1))
	err := s.read(Context(t), memory, 0)
	// An object may have noticed that it has been changed.
	if !errors.Is(err, ferry.ErrRange) && (s.Object == nil || !errors.Is(err, ferry.ErrRevoked)) {
		t.Fatalf("a read past the end returned %v, want ferry.ErrRange", err)
	}
	s.wantLeftAlone(memory)
}

func checkConcurrentCalls(t *testing.T, h StoreHarness) {
	const goroutines, n = 8, storeSize / 8
	content, ctx := Noise(1, storeSize), Context(t)
	s := h.newSubject(t, content)
	var results []<-chan error
	for i := range goroutines {
		results = append(results, Begin(func() error {
			off, mine, back := int64(i*n), Clone(content[i*n:][:n]), make([]byte, n)
			for range 8 {
				var err error
				if s.writable && s.Object == nil {
					mine[0]++
					err = s.write(ctx, mine, off)
				}
				if err := errors.Join(err, s.read(ctx, back, off)); err != nil {
					return err
				}
				if !bytes.Equal(back, mine) {
					return errors.New("calls for separate ranges have mixed up their bytes")
				}
			}
			return nil
		}))
	}
	for _, result := range results {
		if err := Await(t, result, "a call to the store"); err != nil {
			t.Error(err)
		}
	}
}

// The garbage collector finds a reference even if the store would not use it until much later.
func checkMemoryIsNotRetained(t *testing.T, h StoreHarness) {
	s := h.newSubject(t, Noise(1, storeSize))
	wantCollected := func(name string, call func(context.Context, []byte, int64) error) {
		ctx, cancel := context.WithCancel(Context(t))
		memory := new([storeSize]byte)
		reference := weak.Make(memory)
		err := call(ctx, memory[:], 0)
		cancel()
		Check(t, err)
		// A goroutine that has finished with the memory may take a moment to exit.
		for pause := time.Millisecond; reference.Value() != nil; pause *= 2 {
			if pause > time.Second {
				t.Fatalf("the store has kept a reference to the memory of a %s", name)
			}
			time.Sleep(pause)
			runtime.GC()
		}
	}
	wantCollected("read", s.read)
	if s.writable && s.Object == nil { // an object sees readers, which Replace checks
		wantCollected("write", s.write)
	}
}

func checkMultiStore(t *testing.T, h StoreHarness) {
	a, b := h.newSubject(t, Noise(1, storeSize)), h.newSubject(t, Noise(2, storeSize))
	ofA, ofB := make([]byte, storeSize), make([]byte, storeSize)
	const broken = "Move did not use each piece's own Batcher"
	Check(t, a.Batcher.Move(false, slices.Concat(a.pieces(ofA, 0), b.pieces(ofB, 0))))
	wantSame(t, slices.Concat(ofA, ofB), slices.Concat(Noise(1, storeSize), Noise(2, storeSize)), broken)
	if a.writable {
		Check(t, a.Batcher.Move(true, slices.Concat(a.pieces(ofB, 0), b.pieces(ofA, 0))))
		wantSame(t, slices.Concat(a.stored(), b.stored()), slices.Concat(ofB, ofA), broken)
	}
}
