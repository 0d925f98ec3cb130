//go:build !linux

package netwatch

import "io"

func list() ([]Interface, error) { return nil, nil }

func subscribe(func()) io.Closer { return nil }
