package region

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/store"
)

// A Store holds bytes that the CPU cannot address. It may also be an io.WriterAt.
type Store interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Capabilities are a store's [store.Capabilities] once they have been checked, and those that are not public. A plain
// store has only ReadOnly. Any other has a Batcher or an Object, and may be given the user's memory.
type Capabilities struct {
	Self       Store
	Path       string
	ReadOnly   bool
	Batcher    store.Batcher
	MultiStore bool
	Queued     bool
	Object     store.Object
	// TryMover is the Batcher, if that is one.
	TryMover TryMover
	// Spliceable is the Batcher or a plain store, if that is one.
	Spliceable Spliceable

	// GPUDirect is set for a file that uses GPUDirect Storage. It is the Batcher, if that is one.
	GPUDirect GPUDirect

	// Device is also the Batcher. GPU describes its memory.
	Device Device
	GPU    *GPUMemory
	// A device that can be mapped between processes has both of these. Memory from Alloc has the first.
	Exporter Exporter
	Importer DeviceImporter
	// Remappable is the Exporter, if that is one.
	Remappable Remappable
}

// A TryMover is a Batcher that can sometimes move pieces without waiting for a disk or a network.
type TryMover interface {
	// TryMove is Move for a few small pieces of this store alone, and reports whether they have all been moved. If not,
	// any of them may have been, and Move follows.
	TryMove(write bool, pieces []store.Piece) bool
}

// A Spliceable is a store that may be a file on a local file system.
type Spliceable interface {
	// Splice is [splice.Pipe.Fill] for a range of the store.
	Splice(pipe *splice.Pipe, off int64, size int) bool
	// Validate returns why a read up to end would fail now, such as that the file has been truncated. It does not block.
	Validate(end int64) error
}

// CapabilitiesOf asks a store how to call it. A device answers through a hook, and any other as a [store.Provider].
//
// A type that embeds a store inherits either way of answering. Its own methods must not be bypassed, so the answer
// counts only if its Self is s.
func CapabilitiesOf(s Store) (Capabilities, error) {
	if holder, ok := s.(hook.Holder[*Capabilities]); ok {
		if c := hook.Follow(holder); c != nil && c.Self == s {
			return *c, nil
		}
	}
	var c store.Capabilities
	if provider, ok := s.(store.Provider); ok {
		c = provider.Capabilities()
	}
	fast := c.Batcher != nil || c.Object != nil
	if fast && (c.Self == nil || !reflect.ValueOf(c.Self).Comparable()) {
		return Capabilities{}, errors.New("its capabilities need Self to be the store, and comparable, as a pointer is")
	}
	if !fast || c.Self != any(s) {
		_, writable := s.(io.WriterAt)
		spliceable, _ := s.(Spliceable)
		return Capabilities{ReadOnly: !writable, Spliceable: spliceable}, nil
	}
	if err := checkCapabilities(c, s.Size()); err != nil {
		return Capabilities{}, err
	}
	tryMover, _ := c.Batcher.(TryMover)
	spliceable, _ := c.Batcher.(Spliceable)
	gpuDirect, _ := c.Batcher.(GPUDirect)
	return Capabilities{
		Self: s, Path: c.Path, ReadOnly: c.ReadOnly,
		Batcher: c.Batcher, Queued: c.Queued, Object: c.Object, TryMover: tryMover, Spliceable: spliceable, GPUDirect: gpuDirect,
		MultiStore: c.MultiStore != nil && reflect.ValueOf(c.MultiStore).Comparable() && c.MultiStore == c.Batcher,
	}, nil
}

func checkCapabilities(c store.Capabilities, size int64) error {
	if c.Batcher != nil && c.Object != nil {
		return errors.New("its capabilities have both a Batcher and an Object")
	}
	if c.Object != nil {
		for _, n := range [...]int64{0, size} { // a copy would never end
			if partSize, concurrency := c.Object.Parts(n); partSize <= 0 || concurrency <= 0 {
				return fmt.Errorf("its Parts(%d) returns %d and %d, which must both be positive", n, partSize, concurrency)
			}
		}
	}
	return storePaths.add(c.Path)
}

// maxPaths bounds the series in the metrics, which have a store's path as a label and never drop one.
const maxPaths = 32

var (
	storePaths = pathSet{names: []string{"file", "s3"}} // so that other stores cannot crowd these out
	// reservedPaths already mean something else in Stats.
	reservedPaths = []string{"none", "local", "mapped", "cuda", "shm", "tcp", "rdma", "fabric", "ucx"}
)

// A pathSet is the paths that stores have used.
type pathSet struct {
	mu    sync.Mutex
	names []string
}

func (s *pathSet) add(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slices.Contains(s.names, path):
		return nil
	case path == "" || len(path) > 16 || strings.Trim(path, "abcdefghijklmnopqrstuvwxyz0123456789_") != "":
		return fmt.Errorf("its path %.32q is not 1 to 16 lower-case letters, digits and underscores", path)
	case slices.Contains(reservedPaths, path):
		return fmt.Errorf("its path %q is reserved", path)
	case len(s.names) == maxPaths:
		return errs.New(errs.ErrLimit, "its path is %q, and this process's stores already have %d others", path, maxPaths)
	}
	s.names = append(s.names, path)
	return nil
}
