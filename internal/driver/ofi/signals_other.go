//go:build !linux

package ofi

func keepSignalHandlers() (restore func()) { return func() {} }
