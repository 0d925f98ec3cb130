package engine

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var zeros [wire.MaxBody]byte

// probe is a share that every agent has, so that a peer can measure the path to it without the program's help.
var probe = func() *Share {
	block := list.Range(&region.Region{Size: int64(len(zeros)), Memory: zeros[:]}, 0, int64(len(zeros)))
	all := list.Concat(slices.Repeat([]*list.List{block}, wire.ProbeSize/len(zeros)))
	return &Share{name: wire.ProbeName, list: all, descriptor: wire.Descriptor{ID: wire.ProbeID, Size: all.Size(), Readable: true}}
}()
