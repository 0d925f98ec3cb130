//go:build !amd64 || purego

package digest

// hasKernel is false, since NH in plain Go is slower than GMAC alone.
var hasKernel = false

func nh(_, _ *byte, _ int, _ *[passes][blockSize]byte) { panic("digest: there is no kernel") }
