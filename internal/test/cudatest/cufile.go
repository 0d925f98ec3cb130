package cudatest

import (
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// NameCuFile has package cufile open another library, until the test ends.
func NameCuFile(t testing.TB, library string) {
	old := cufile.Library
	cufile.Library = library
	t.Cleanup(func() { cufile.Library = old })
}

// A Setting is one of the fake cuFile's. By default it serves every file, and compatibility mode is off.
type Setting int

// The settings.
const (
	CuFileStatus  Setting = iota // dstatusflags
	CuFileControl                // dcontrolflags
	CuFileForcesCompatibility
	CuFileBatchSize
	CuFileFailedEntryFailsPoll
)

// SetCuFile changes a setting until the test ends.
func (d Fake) SetCuFile(setting Setting, value int32) {
	exchange := func() { Check(d.t, d.Call("fakeCuFile", uintptr(setting), uintptr(unsafe.Pointer(&value)))) }
	exchange()
	d.t.Cleanup(exchange)
}
