// Package remote offers a tree to peers, and is the tree that such a peer sees. Names travel as messages,
// a batch at a time, and bytes as one share for each batch.
//
// # Format
//
// Requests and replies are notifications on channel 1. A number is an unsigned varint of its 64 bits. A text or a list is a
// count, and then its bytes or items.
//
//	message  version (2), id, operation, option, handle, path, error, entries, lineage, offset, share, kernel,
//	         host, files
//	entry    path, mode (Go's fs.FileMode), size, seconds, nanoseconds, target, origin, cached, compare, digest,
//	         holes, version, resume, error, warning
//	hole     offset, size
//	error    0, or a kind and a text: 1 other, 2 not found, 3 up to date, 4 no room, 5 needs a digest, 6 interrupted
//
// A reply has its request's id. The first two fields will stay in every version, so that a mismatch gets an error.
//
// # Operations
//
//  1. Stat takes a path. Its option is 0 for a link itself, 1 to follow it, or 2 to need a directory. It returns one entry,
//     and its lineage: hashes that identify it and the directories above it, to catch a copy into itself.
//  2. List takes a path, and option 1 to go deep. It returns up to 4,096 entries or about 1 MiB, and a handle if there may be more.
//  3. Next takes that handle, and returns the same.
//  4. Open takes entries. It returns them as they now are, with a digest where compare is 1, a handle, and a share to read.
//  5. Create takes entries below a path. It returns their errors, the offsets to resume from, a handle, and a share to write
//     and read.
//  6. Finish takes a handle, and after Create the entries. One with an error is discarded, or kept for resuming if that is of
//     kind 6. It returns their errors.
//  7. SetDirAttributes takes directories as entries below a path, gives them their modes and times, and returns their errors.
//  8. Preview returns the errors that Create would find, and makes nothing.
//  9. Completed takes a handle, and says that the first offset bytes are written of the entry whose index is option.
//  10. Greet returns kernel and host: hashes of the server's boot, and of that and its network namespace. In files it
//     says how many the server holds open at most.
//
// A share is sent as a text that holds its share descriptor. It has the files that have no error, end to end. So a batch of
// small files costs three round trips: Open or Create, one copy, and Finish.
//
// A client may have a batch under way for every 32 of those files, from 4 to 64. It may hold two handles for each, and 8 more,
// which were asked for with 96 MiB of requests in all, where a listing counts as 6 MiB. One with more unanswered requests than
// handles, or 64 MiB of them, may be dropped.
package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	channel = 1
	version = 2

	// maxPage is the most entries in a page of a listing.
	maxPage = 4096
	// maxFailure is the most text in an error. With tree.MaxPath, it makes any batch fit in a message.
	maxFailure = 1024
	// maxHash is the most text in a digest or a version.
	maxHash = 32
)

type op uint8

const (
	opStat             op = 1 + iota // describes Path, where Option is the lookup
	opList                           // starts to list Path, deeply if Option is 1, and gives the first page
	opNext                           // gives the next page of Handle
	opOpen                           // opens Entries, and shares them for reading
	opCreate                         // creates Entries below Path, and shares them for writing
	opFinish                         // releases Handle, and keeps those of its Entries that have no error
	opSetDirAttributes               // sets the modes and times of Entries below Path
	opPreview                        // previews Entries below Path
	opCompleted                      // says that the first Offset bytes are written of the file whose index in Handle is Option
	opGreet                          // asks for the server's Kernel, Host and MaxOpen
)

// A message is a request, or the reply that has the same ID. Each operation uses the fields that it needs.
type message struct {
	ID           uint64
	Op           op
	Option       uint8
	Handle       uint64 // a listing that has more pages, or a batch
	Path         string
	Err          error
	Entries      []tree.Entry
	Lineage      []uint64
	Offset       int64
	Share        string // a wire.Descriptor
	Kernel, Host uint64
	MaxOpen      uint32
}

// errVersion comes with the message's ID, which every version has in the same place.
var errVersion = errors.New("the two sides speak different versions of the file protocol")

func (m *message) encode() []byte {
	c := codec{}
	m.code(&c)
	return c.data
}

func decode(data []byte) (*message, error) {
	m, c := new(message), codec{data: data, reading: true}
	m.code(&c)
	if c.err == nil && len(c.data) > 0 {
		c.err = wire.Violation("%d bytes follow a message", len(c.data))
	}
	return m, c.err
}

func (m *message) code(c *codec) {
	theirs := uint64(version)
	number(c, &theirs)
	number(c, &m.ID)
	if c.err == nil && theirs != version {
		c.err = fmt.Errorf("%w: %d and %d", errVersion, theirs, version)
	}
	number(c, &m.Op)
	number(c, &m.Option)
	number(c, &m.Handle)
	c.text(&m.Path, tree.MaxPath)
	c.failure(&m.Err)
	sequence(c, &m.Entries, maxPage, codeEntry)
	sequence(c, &m.Lineage, tree.MaxPath, number)
	number(c, &m.Offset)
	c.text(&m.Share, wire.MaxHead)
	number(c, &m.Kernel)
	number(c, &m.Host)
	number(c, &m.MaxOpen)
}

func codeEntry(c *codec, e *tree.Entry) {
	seconds, nanoseconds := e.ModTime.Unix(), uint32(e.ModTime.Nanosecond())
	c.text(&e.Path, tree.MaxPath)
	number(c, &e.Mode)
	number(c, &e.Size)
	number(c, &seconds)
	number(c, &nanoseconds)
	c.text(&e.Target, tree.MaxPath)
	c.text(&e.Origin, tree.MaxPath)
	c.flag(&e.Cached)
	c.flag(&e.Compare)
	c.text(&e.Digest, maxHash)
	sequence(c, &e.Holes, tree.MaxHoles, codeRange)
	c.text(&e.Version, maxHash)
	number(c, &e.Resume)
	c.failure(&e.Err)
	c.failure(&e.Warning)
	if c.reading {
		e.ModTime = time.Unix(seconds, int64(nanoseconds))
		c.require(0 <= e.Size && e.Size <= tree.MaxSize && nanoseconds < 1e9, "a size or time out of range")
		c.require(0 <= e.Resume && e.Resume <= e.Size, "an offset to resume from that is outside its file")
		end := int64(0)
		for _, hole := range e.Holes {
			c.require(end <= hole.Offset && hole.Size > 0 && hole.Size <= e.Size-hole.Offset, "holes out of order or outside their file")
			end = hole.End()
		}
	}
}

func codeRange(c *codec, r *tree.Range) {
	number(c, &r.Offset)
	number(c, &r.Size)
}

// kinds are the errors that the other side acts on, by their numbers. Zero is success, and one any other.
var kinds = [...]error{2: fs.ErrNotExist, 3: tree.ErrCurrent, 4: tree.ErrBusy, 5: tree.ErrUnsure, 6: tree.ErrInterrupted}

// A failure is an error that the other side has sent.
type failure struct {
	kind error
	text string
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.kind }

func (c *codec) failure(err *error) {
	var kind uint8
	var text string
	if *err != nil {
		kind, text = 1, (*err).Error()
		text = text[:min(len(text), maxFailure)]
		for i := range kinds {
			if errors.Is(*err, kinds[i]) {
				kind = uint8(i)
			}
		}
	}
	number(c, &kind)
	if kind == 0 {
		return
	}
	c.text(&text, maxFailure)
	if c.reading && c.require(int(kind) < len(kinds), "an unknown kind of error") {
		*err = failure{kinds[kind], text}
	}
}
