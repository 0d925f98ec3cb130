// Package tree is the contract between the file commands and the locations that hold files: a local
// directory, one that is served, or a bucket. A tree deals in names, and hands out regions for the bytes.
package tree

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
)

// A Tree holds files, directories and symbolic links, and no path leads out of it but by a link that is
// Cached. It is safe for concurrent use.
//
// The calls that take a batch pass over the entries that have an Err, and set it on those that fail. They
// return an error only if there is no use in going on.
type Tree interface {
	// Via names the path that the bytes take, as in [ferry.Stats].
	Via() string
	// Stat describes one path. If nothing is there, the error is [fs.ErrNotExist].
	Stat(ctx context.Context, path string, how Lookup) (Info, error)
	// List yields what dir holds, and if deep what lies below that, with paths that start from dir. It
	// follows no link below dir. A deep listing may leave modes and times for Open to find.
	List(ctx context.Context, dir string, deep bool) iter.Seq2[Entry, error]
	// Open brings entries up to date, and gives the files their Bytes. Reading those fails once the file
	// has changed.
	Open(ctx context.Context, batch []Entry) (Finish, error)
	// Create makes entries below dir, where it follows no link, and gives the files Bytes to be written.
	// Finish puts in place those that still have no Err, and discards the others.
	Create(ctx context.Context, dir string, batch []Entry) (Finish, error)
	// Preview marks entries as Create would before it made them, and changes nothing.
	Preview(ctx context.Context, dir string, batch []Entry) error
	// SetDirAttributes gives directories below dir their mode, time and origin, once nothing more will go in them.
	SetDirAttributes(ctx context.Context, dir string, batch []Entry) error
}

// A Served tree is in another process.
type Served interface {
	// RoundTrip is the shortest time that a call has taken.
	RoundTrip() time.Duration
	// MaxOpen is that process's [MaxOpen].
	MaxOpen() int
}

// Finish releases a batch. It must be called once, even if ctx is done.
type Finish func(ctx context.Context) error

// A Lookup says how to take the last name of a path.
type Lookup uint8

// The ways to look a path up.
const (
	Itself    Lookup = iota // a link stands for itself
	Follow                  // a link stands for what it leads to
	Directory               // the same, and that must be a directory
)

// Info is what Stat finds.
type Info struct {
	Entry
	// Lineage identifies the entry, and then each directory above it. The numbers hold across trees, since
	// a directory that is served may be local too.
	Lineage []uint64
}

// Identify turns what tells an entry from all others into a number for a lineage, which gives nothing away.
func Identify(unique string) uint64 {
	sum := sha256.Sum256([]byte(unique))
	return binary.LittleEndian.Uint64(sum[:])
}

// Fingerprint is Identify as 16 hexadecimal digits.
func Fingerprint(unique string) string { return fmt.Sprintf("%016x", Identify(unique)) }

// Kernel tells apart the hosts on which the same device and inode mean different files.
var Kernel = sync.OnceValue(func() uint64 {
	if boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		return Identify(string(boot))
	}
	host, _ := os.Hostname()
	return Identify(host)
})

// A Position is where a file's bytes start.
type Position struct {
	Region Region
	Offset int64
}

// A Region is a [*ferry.Region], or a server's share.
type Region interface {
	Range(offset, size int64) ferry.List
	Close() error
}

// Bytes returns the batch's files, end to end.
func Bytes(batch []Entry) ferry.List {
	var lists []ferry.List
	for _, e := range batch {
		if e.HasBytes() {
			lists = append(lists, e.Bytes.Region.Range(e.Bytes.Offset, e.Size))
		}
	}
	return ferry.Concat(lists...)
}

// Size returns how many bytes the batch's files hold.
func Size(batch []Entry) (size int64) {
	for _, e := range batch {
		if e.HasBytes() {
			size += e.Size
		}
	}
	return size
}
