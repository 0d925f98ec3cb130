package cudatest

import (
	"slices"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var controls = []string{"fakeFail", "fakeCalls", "fakeLive", "fakeViolation", "fakePause", "fakeCrash", "fakeManage", "fakeSet", "fakeRegister", "fakeCuFile"}

// A Fake has the controls that a real driver lacks.
type Fake struct{ Driver }

// UseFake is [Use] for a test that cannot run on a GPU.
func UseFake(t testing.TB) Fake {
	t.Helper()
	if Real {
		t.Skip("this test needs the fake")
	}
	Name(t, Library(t))
	NameCuFile(t, Library(t))
	d := Fake{Driver{Must(cu.Load(cu.Library, slices.Concat(forTests, controls)...)), t}}
	Must(cu.Open())
	before := d.Live()
	t.Cleanup(func() {
		if violation := d.Violation(); violation != "" {
			t.Errorf("a rule of the driver's was broken: %s", violation)
		}
		if leaked := d.Live() - before; leaked != 0 && !t.Failed() {
			t.Errorf("%d of the driver's objects have leaked", leaked)
		}
	})
	return d
}

// Live counts the references to contexts, and the objects in them.
func (d Fake) Live() (live int) {
	Check(d.t, d.Call("fakeLive", uintptr(unsafe.Pointer(&live))))
	return live
}

// Violation takes the first rule that has been broken since it was last called, or "".
func (d Fake) Violation() string {
	var text [256]byte
	Check(d.t, d.Call("fakeViolation", uintptr(unsafe.Pointer(&text))))
	return unix.ByteSliceToString(text[:])
}

// Calls counts the calls so far of the functions whose names have a prefix.
func (d Fake) Calls(prefix string) (calls int) {
	Check(d.t, d.Call("fakeCalls", uintptr(unsafe.Pointer(Must(unix.BytePtrFromString(prefix)))), uintptr(unsafe.Pointer(&calls))))
	return calls
}

// Fail has a function fail once, at its nth call from now. An nth of zero undoes that, as the test's end does.
func (d Fake) Fail(function string, nth int, result cu.Result) {
	name := Must(unix.BytePtrFromString(function))
	set := func(nth int) {
		Check(d.t, d.Call("fakeFail", uintptr(unsafe.Pointer(name)), uintptr(nth), uintptr(result)))
	}
	set(nth)
	d.t.Cleanup(func() { set(0) })
}

// Set changes an attribute of every device until the test ends. A negative one is unknown, as to an old driver.
func (d Fake) Set(attribute cu.Attribute, value int32) {
	exchange := func() { Check(d.t, d.Call("fakeSet", uintptr(attribute), uintptr(unsafe.Pointer(&value)))) }
	exchange()
	d.t.Cleanup(exchange)
}

// Pause stops every stream before its next piece of work, and every flush.
func (d Fake) Pause() (resume func()) {
	Check(d.t, d.Call("fakePause", 1))
	resume = sync.OnceFunc(func() { Check(d.t, d.Call("fakePause", 0)) })
	d.t.Cleanup(resume)
	return resume
}

// Crash does to a device what a kernel's bad access does: all fails with the result, even once its context has been
// released. Success undoes that, which on a GPU only a new process does.
func (d Fake) Crash(ordinal int, result cu.Result) {
	Check(d.t, d.Call("fakeCrash", uintptr(ordinal), uintptr(result)))
}

// Manage makes the allocation at an address look like managed memory.
func (d Fake) Manage(at cu.Address) { Check(d.t, d.Call("fakeManage", uintptr(at))) }
