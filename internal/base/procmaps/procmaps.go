// Package procmaps tells what this process may do with its memory, without touching it.
package procmaps

import (
	"bufio"
	"os"
	"sort"
	"strconv"
	"strings"
)

// An Access is what may be done with memory. Each allows what the smaller ones do.
type Access uint8

// The kinds of access.
const (
	None Access = iota
	ReadOnly
	ReadWrite
)

const path = "/proc/self/maps"

type mapping struct {
	start, end uint64
	access     Access
}

// A Reader serves one batch of questions, since it may keep what it has read. The zero value is ready, and must be closed.
type Reader struct {
	// Querier, if it is not nil, is asked first.
	Querier *Querier

	opened bool
	file   *os.File       // or nil
	lines  *bufio.Scanner // of the file, once a query has failed
	listed []mapping
	last   mapping
}

// Access returns what all of the bytes allow, and whether they are all known to be mapped. It takes those of which the
// system does not say to be ReadWrite.
func (r *Reader) Access(address, size uint64) (least Access, mapped bool) {
	least = ReadWrite
	for end := address + size; address < end; address = r.last.end {
		if (address < r.last.start || address >= r.last.end) && !r.find(address) {
			return least, false
		}
		least = min(least, r.last.access)
	}
	return least, true
}

// find sets last to the mapping of an address, and reports whether there is one.
func (r *Reader) find(address uint64) bool {
	if r.Querier != nil && !r.opened {
		if m, ok := r.Querier.query(address); ok {
			r.last = m
			return true
		}
	}
	if !r.opened {
		r.opened = true
		r.file, _ = os.Open(path)
	}
	if r.file == nil {
		return false
	}
	if r.lines == nil {
		if m, ok := query(r.file, address); ok {
			r.last = m
			return true
		}
		r.lines = bufio.NewScanner(r.file)
	}
	r.readTo(address)
	at := sort.Search(len(r.listed), func(i int) bool { return r.listed[i].end > address })
	if at == len(r.listed) || r.listed[at].start > address {
		return false
	}
	r.last = r.listed[at]
	return true
}

// readTo lists the mappings up to an address. It reads no further, since a process with many libraries has
// thousands, and those come after most of its data. A line starts like "7f00-7f80 rw-p".
func (r *Reader) readTo(address uint64) {
	for (len(r.listed) == 0 || r.listed[len(r.listed)-1].end <= address) && r.lines.Scan() {
		first, rest, _ := strings.Cut(r.lines.Text(), "-")
		last, rights, _ := strings.Cut(rest, " ")
		start, startErr := strconv.ParseUint(first, 16, 64)
		end, endErr := strconv.ParseUint(last, 16, 64)
		if startErr == nil && endErr == nil && len(rights) >= 2 {
			r.listed = append(r.listed, mapping{start, end, accessOf(rights[0] == 'r', rights[1] == 'w')})
		}
	}
}

func accessOf(readable, writable bool) Access {
	switch {
	case writable:
		return ReadWrite
	case readable:
		return ReadOnly
	}
	return None
}

// Close frees the reader's descriptor.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close() // nothing was written
	}
}
