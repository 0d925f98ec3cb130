//go:build !linux

package nowait

// FileSystemOf returns nil, since only Linux can refuse a call that would wait.
func FileSystemOf(int, uint64) *FileSystem { return nil }

func alwaysWaits(bool, int) bool { return true }

func move(bool, int, []byte, int64, bool) (n int, supported bool) { return 0, false }
