// Package safetensors opens a model in safetensors files, on this host, in S3 or in Azure, to publish it or to read a rank's shards from it.
//
//	checkpoint, err := safetensors.Load(ctx, agent, "s3://models/llama", s3.Config{})
//	defer checkpoint.Close()
//	publisher, err := weights.NewPublisher(agent, "llama", checkpoint.Model(), weights.PublisherConfig{})
//
// A location is a path, or an s3:// or az:// URL, of a file, of an index (*.json), or of a directory. In a directory the checkpoint is the first
// of these: model.safetensors.index.json, model.safetensors, its only *.safetensors.index.json, and all of its *.safetensors.
//
// For az://CONTAINER/BLOB the environment names the account, as for [azure.Config]. Of the [s3.Config], only PartSize, Concurrency and
// StallTimeout then count.
//
// An index decides which tensors there are. It can name only files in its own directory or below. A symbolic link must not lead out of
// that directory either, unless it is the location itself or one of a Hugging Face cache.
package safetensors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
	"github.com/ferry-xfer/ferry/store/s3"
	"github.com/ferry-xfer/ferry/weights"
)

// filesAtOnce is how many headers are read at once.
const filesAtOnce = 16

// A Checkpoint is a model's open files. Its methods are safe for concurrent use.
type Checkpoint struct {
	agent    *ferry.Agent
	bucket   io.Closer // or nil
	isLoaded bool
	paths    []string
	files    []*ferry.Region
	shards   []weights.Shard
	layout   *shard.Layout
	index    *shard.Index
}

// Open reads and checks the headers of the checkpoint at a location. Local files must not be written to while it is open.
//
// A malformed file is [ferry.ErrRange], and a missing one [ferry.ErrNotFound]. The error names the file.
func Open(ctx context.Context, agent *ferry.Agent, location string, cfg s3.Config) (*Checkpoint, error) {
	c := &Checkpoint{agent: agent}
	if err := c.open(ctx, location, cfg); err != nil {
		_ = c.Close() // nothing was written
		return nil, fmt.Errorf("open checkpoint: %w", err)
	}
	return c, nil
}

func (c *Checkpoint) open(ctx context.Context, location string, cfg s3.Config) error {
	dir, name, err := c.openDirectory(ctx, location, cfg)
	if err != nil {
		return err
	}
	indexed, err := findFiles(ctx, dir, name)
	if err != nil {
		return err
	}
	if len(indexed) > maxFiles {
		return inFile(location, errs.New(errs.ErrLimit, "it has %d files, and the most is %d", len(indexed), maxFiles))
	}
	names := slices.Sorted(maps.Keys(indexed))
	c.paths, c.files = make([]string, len(names)), make([]*ferry.Region, len(names))
	entries := make([][]entry, len(names))
	err = parallel.Each(ctx, filesAtOnce, slices.Values(names), func(ctx context.Context, name string) (err error) {
		i, _ := slices.BinarySearch(names, name)
		c.paths[i] = dir.locate(name)
		c.files[i], entries[i], err = c.openFile(ctx, dir, name)
		if err == nil && indexed[name] != nil {
			entries[i], err = pick(entries[i], indexed[name])
			err = inFile(c.paths[i], err)
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.describe(entries)
}

func (c *Checkpoint) openFile(ctx context.Context, dir directory, name string) (*ferry.Region, []entry, error) {
	store, err := dir.open(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	var region *ferry.Region
	entries, err := parse(ctx, store, readHeader)
	if err == nil {
		region, err = c.agent.Attach(store)
	}
	if err != nil {
		_ = store.Close() // it was only read
	}
	return region, entries, inFile(dir.locate(name), err)
}

// parse closes the store if ctx ends first, since nothing else ends a ReadAt.
func parse[T any](ctx context.Context, store ferry.Store, read func(io.ReaderAt, int64) (T, error)) (T, error) {
	stop := context.AfterFunc(ctx, func() { _ = store.Close() })
	result, err := read(store, store.Size())
	if !stop() {
		err = context.Cause(ctx)
	}
	return result, err
}

// pick returns the entries with the given names.
func pick(entries []entry, names []string) ([]entry, error) {
	missing := make(map[string]bool, len(names))
	for _, name := range names {
		missing[name] = true
	}
	var picked []entry
	for _, e := range entries {
		if missing[e.Name] {
			picked = append(picked, e)
			delete(missing, e.Name)
		}
	}
	if len(missing) > 0 {
		return nil, malformed("it has no tensor %.200q, though the index says so", slices.Min(slices.Collect(maps.Keys(missing))))
	}
	return picked, nil
}

// describe makes shards of each file's entries.
func (c *Checkpoint) describe(entries [][]entry) (err error) {
	fileOf := make(map[string]int)
	for i := range entries {
		for _, e := range entries[i] {
			if other, ok := fileOf[e.Name]; ok {
				return malformed("tensor %q is in both %q and %q, and no index chooses: name one file", e.Name, c.paths[other], c.paths[i])
			}
			fileOf[e.Name] = i
			c.shards = append(c.shards, weights.Shard{Name: e.Name, DType: weights.DType(e.DType), Shape: e.Shape, Buffer: i, Offset: e.start})
		}
	}
	c.layout, err = layoutOf(c.Model())
	if err == nil {
		c.index, err = shard.NewIndex([][]byte{c.layout.Manifest()})
	}
	return err
}

func layoutOf(m weights.Model) (*shard.Layout, error) {
	sizes := make([]int64, len(m.Buffers))
	for i, buffer := range m.Buffers {
		if buffer == nil {
			return nil, errs.New(errs.ErrRange, "buffer %d is nil", i)
		}
		sizes[i] = buffer.Size()
	}
	shards := make([]shard.Shard, len(m.Shards))
	for i, s := range m.Shards {
		shards[i] = shard.Shard{
			Name: s.Name, DType: shard.DType(s.DType), Shape: s.Shape, Start: s.Start, Extent: s.Extent,
			Buffer: s.Buffer, Offset: s.Offset, Strides: s.Strides,
		}
	}
	return shard.NewLayout(shards, sizes)
}

// inFile names the file that an error is about, unless that is nil.
func inFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return errs.InFile(path, fmt.Errorf("%q: %w", path, err))
}

// Model returns the whole tensors, in regions that last until Close. The caller must not change it.
//
// To publish a checkpoint in S3, make it with [Load]. Otherwise every piece that a subscriber reads is a request to the bucket.
func (c *Checkpoint) Model() weights.Model { return weights.Model{Buffers: c.files, Shards: c.shards} }

// Tensors returns the tensors, sorted by name.
func (c *Checkpoint) Tensors() []weights.Tensor {
	var tensors []weights.Tensor
	for _, t := range c.index.Tensors() {
		tensors = append(tensors, weights.Tensor{Name: t.Name, DType: weights.DType(t.DType), Shape: t.Shape})
	}
	return tensors
}

// Size returns the bytes in all the tensors.
func (c *Checkpoint) Size() int64 { return c.layout.Size() }

// Close closes the files, or frees the memory of [Load]. Copies that still need them fail.
func (c *Checkpoint) Close() error {
	var failures []error
	for _, file := range c.files {
		if file != nil {
			failures = append(failures, file.Close())
		}
	}
	if c.bucket != nil {
		failures = append(failures, c.bucket.Close())
	}
	return errors.Join(failures...)
}
