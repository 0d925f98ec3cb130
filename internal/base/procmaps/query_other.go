//go:build !linux

package procmaps

import "os"

func query(*os.File, uint64) (m mapping, ok bool) { return m, false }
