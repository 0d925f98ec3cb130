// Package bench holds what the benchmarks share: checks of flags, buffers, fill
// patterns, notices and facts about the machine.
package bench

import (
	"fmt"
	"slices"
	"strings"
)

// Auto leaves a count or a size to the benchmark.
const Auto = -1

// Ops are the values of --op_type.
var Ops = []string{"WRITE", "READ"}

// Memories are the values of --memory. All but the first come from Alloc, and the last is shared as Mappable.
var Memories = []string{"register", "alloc", "mapped"}

// OneOf checks that a flag has one of the values that it may.
func OneOf(flag, value string, choices ...string) error {
	if !slices.Contains(choices, value) {
		return fmt.Errorf("--%s is %q, and must be %s", flag, value, strings.Join(choices, " or "))
	}
	return nil
}

// Within checks that a flag lies in its range.
func Within(flag string, value, least, most int64) error {
	if value < least || value > most {
		return fmt.Errorf("--%s is %d, and must be from %d to %d", flag, value, least, most)
	}
	return nil
}
