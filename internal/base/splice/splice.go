// Package splice puts references to a file's cached pages in a pipe, from which a socket can take them without a copy.
//
// The pages are still the file's. Whoever reads them in the end sees any write to the file until then.
package splice

// A Pipe is empty and has no descriptors, unless Fill has succeeded and Close has not followed.
type Pipe struct {
	ends [2]int
	open bool //nolint:unused,nolintlint // only Linux fills a pipe
}

// Descriptor returns the end from which a filled pipe is read.
func (p *Pipe) Descriptor() int { return p.ends[0] }
