// Package dl loads C libraries at run time, so that one binary builds without their headers and runs
// without them. Importing it makes a binary dynamic, so the root package never does.
package dl

import (
	"fmt"
	"os"

	"github.com/ebitengine/purego"
)

// Symbols maps the names of functions to where their addresses go.
type Symbols map[string]*uintptr

// Load finds every required symbol, and leaves at zero the optional ones that the library lacks. The library
// stays loaded for good.
func Load(library string, required, optional Symbols) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("cannot load %s: %w", library, err)
	}
	for name, address := range required {
		*address, err = purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("%s is too old: %w", library, err)
		}
	}
	for name, address := range optional {
		*address, _ = purego.Dlsym(handle, name)
	}
	return nil
}

// Starting sets variables, for C too, while a library starts. done puts them back, and the signal handlers with them.
func Starting(environment map[string]string) (done func()) {
	undo := []func(){keepSignalHandlers()}
	for name, value := range environment {
		if old, set := os.LookupEnv(name); set {
			undo = append(undo, func() { _ = os.Setenv(name, old) })
		} else {
			undo = append(undo, func() { _ = os.Unsetenv(name) })
		}
		_ = os.Setenv(name, value) // which fails only on a malformed name
	}
	return func() {
		for _, f := range undo {
			f()
		}
	}
}
