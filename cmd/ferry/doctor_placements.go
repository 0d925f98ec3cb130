package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/ferry-xfer/ferry/internal/doctor"
)

// printPlacements writes the table of the NICs that each kind of memory would use, if there are any.
func printPlacements(text *strings.Builder, placements []doctor.Placement) {
	if len(placements) == 0 {
		return
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nMemory\tDistance\tSpare\tNICs\n")
	for _, p := range placements {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", p.Memory, cmp.Or(p.Distance, "-"), cmp.Or(p.Spare, "-"), strings.Join(p.NICs, " "))
	}
	_ = table.Flush() // to memory
}
