//go:build !linux

package splice

// Fill returns false, since only Linux has splice.
func (*Pipe) Fill(int, int64, int) bool { return false }

// Close does nothing.
func (*Pipe) Close() {}
