//go:build cgo

// Command libferry is Ferry as a C library. ferry.h is its interface, and docs/guides/c.md its guide.
//
//	go build -buildmode=c-shared -o libferry.so ./cmd/libferry
//
// The body of every exported function runs in [call]. It checks all of its arguments, outputs too, before it makes
// anything, so that a call that fails leaves nothing behind.
//
// To add a function, declare it in ferry.h and export it. The helpers in arguments.go and handle.go check its
// arguments. The C compiler compares its types with the prototype, this package's tests compare the names, and
// python/ferry/tests/test_abi.py gives it bad handles, null pointers and negative counts. To call it from
// Python, see python/ferry/native/native.h.
//
// Errors and warnings must not name a part of the Go API, such as Config.SocketDir. wording.go replaces those phrases,
// and its test reads every string in the packages that the library links.
package main

func main() {}
