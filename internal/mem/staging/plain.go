package staging

import (
	"errors"
	"fmt"
	"io"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// This file calls plain stores, which have only ReadAt and WriteAt.

func (p pairing) read() error {
	switch n, err := repeat(p.region.Store.ReadAt, p.memory, p.off); {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("reading %d bytes at offset %d of the store, %d done: %w", len(p.memory), p.off, n, err)
	case n < len(p.memory):
		return errs.New(errs.ErrRange, "the store holds only %d of the %d bytes at offset %d", n, len(p.memory), p.off)
	}
	return nil
}

func (p pairing) write() error {
	n, err := repeat(p.region.Store.(io.WriterAt).WriteAt, p.memory, p.off)
	if err == nil && n < len(p.memory) {
		err = io.ErrShortWrite
	}
	if err != nil {
		return fmt.Errorf("writing %d bytes at offset %d of the store, %d done: %w", len(p.memory), p.off, n, err)
	}
	return nil
}

// repeat calls a store again for as long as it moves part of what is left and reports no error.
func repeat(move func([]byte, int64) (int, error), part []byte, off int64) (done int, err error) {
	for done < len(part) {
		n, err := move(part[done:], off+int64(done))
		if n < 0 || n > len(part)-done {
			return done, errors.Join(err, fmt.Errorf("the store returned a count of %d for %d bytes", n, len(part)-done))
		}
		done += n
		if err != nil || n == 0 {
			return done, err
		}
	}
	return done, nil
}
