package view

import (
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// Spliceable returns the file of which the view is one range, or nil if it is anything else.
func (v *View) Spliceable() region.Spliceable {
	if len(v.Extents) != 1 {
		return nil
	}
	return v.Extents[0].Region.Spliceable
}

// Splice is Load into a pipe, for a view that is Spliceable. If it returns false, Load finds any error.
func (v *View) Splice(pipe *splice.Pipe) bool {
	if !v.Guards.Acquire() {
		return false
	}
	defer v.Guards.Release()
	return v.Spliceable().Splice(pipe, v.Extents[0].Off, int(v.Extents[0].Len))
}
