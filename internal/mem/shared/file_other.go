//go:build !linux

package shared

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

var errNeedsLinux = errors.New("mapping host memory needs Linux")

type file struct{ memory []byte }

func newFile(int) (*file, error)                        { return nil, errNeedsLinux }
func (*file) offer(socketdir.Dir) (mapref.Token, error) { return mapref.Token{}, errNeedsLinux }
func (*file) makeHuge()                                 {}
func (*file) close() error                              { return nil }

// Import always fails.
func (Importer) Import(context.Context, socketdir.Dir, mapref.Token) (region.Import, error) {
	return nil, errNeedsLinux
}
