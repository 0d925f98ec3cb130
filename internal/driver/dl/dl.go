// Package dl loads C libraries at run time, so that one binary builds without their headers and runs
// without them. Importing it makes a binary dynamic, so the root package never does.
package dl

import (
	"fmt"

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
