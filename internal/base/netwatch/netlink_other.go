//go:build !linux

package netwatch

import "io"

func list() []Interface { return nil }

func subscribe(func()) io.Closer { return nil }
