//go:build !linux

package ofi

func (*device) watchLink() (stop func()) { return func() {} }
