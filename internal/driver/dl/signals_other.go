//go:build !linux

package dl

func keepSignalHandlers() (restore func()) { return func() {} }
