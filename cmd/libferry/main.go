//go:build cgo

// Command libferry is Ferry as a C library. ferry.h is its interface, and docs/guides/c.md its guide.
//
//	go build -buildmode=c-shared -o libferry.so ./cmd/libferry
//
// The body of every exported function runs in [call]. It checks all of its arguments, outputs too, before it makes
// anything, so that a call that fails leaves nothing behind.
package main

func main() {}
