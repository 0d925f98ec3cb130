package window

import (
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	entrySize = 18
	// batchSize is the most entries in one list. A shorter list is the last.
	batchSize = 1024
)

// An entry is what a target is told of an access.
type entry struct {
	offset, size int64
	typ          reduce.Type
	op           reduce.Op
}

func (a *Access) entry() entry { return entry{a.Offset, a.Local.Size(), a.Type, a.Op} }

func (e entry) check(exposed int64) error {
	switch {
	case e.offset < 0 || e.size < 0 || e.offset > exposed || e.size > exposed-e.offset:
		return errs.New(errs.ErrRange, "%d bytes at %d do not lie in the %d that are exposed", e.size, e.offset, exposed)
	case e.typ != 0 && !e.op.Valid():
		return errs.New(errs.ErrRange, "unknown op %d", e.op)
	case e.typ != 0 && (!e.typ.Valid() || e.size%int64(e.typ.Size()) != 0):
		return errs.New(errs.ErrRange, "%d bytes are not a whole number of %v", e.size, e.typ)
	}
	return nil
}

func appendList(list []byte, batch []Access) []byte {
	for i := range batch {
		e := batch[i].entry()
		list = binary.LittleEndian.AppendUint64(list, uint64(e.offset))
		list = append(binary.LittleEndian.AppendUint64(list, uint64(e.size)), byte(e.typ), byte(e.op))
	}
	return list
}

// parseList returns an origin's accesses as its target sees them: the exposed buffer is the local one.
func parseList(batch []Access, list []byte, exposed tagged.Buffer) ([]Access, error) {
	if len(list)%entrySize != 0 {
		return nil, wire.Violation("a list of accesses of %d bytes", len(list))
	}
	for ; len(list) > 0; list = list[entrySize:] {
		e := entry{int64(binary.LittleEndian.Uint64(list)), int64(binary.LittleEndian.Uint64(list[8:])), reduce.Type(list[16]), reduce.Op(list[17])}
		if err := e.check(exposed.Size()); err != nil || e.size == 0 || (e.typ != 0 && e.size > packSize) {
			return nil, wire.Violation("an access of %d bytes at %d, of type %d", e.size, e.offset, e.typ)
		}
		batch = append(batch, Access{Local: exposed.Range(e.offset, e.size), Type: e.typ, Op: e.op})
	}
	return batch, nil
}
