package safetensors

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/store/s3"
)

// ErrTooLarge is the error of [Load] for a checkpoint that is larger than this host's available memory. It is also [ferry.ErrLimit].
var ErrTooLarge = errs.New(errs.ErrLimit, "the checkpoint does not fit in memory")

// Load is [Open], and then reads each file once into memory from [ferry.Agent.Alloc]. The files may change or go after that.
func Load(ctx context.Context, agent *ferry.Agent, location string, cfg s3.Config) (*Checkpoint, error) {
	c, err := Open(ctx, agent, location, cfg)
	if err != nil {
		return nil, err
	}
	if err := c.load(ctx, location); err != nil {
		_ = c.Close() // nothing was written
		return nil, fmt.Errorf("load checkpoint: %w", err)
	}
	return c, nil
}

func (c *Checkpoint) load(ctx context.Context, location string) error {
	var size int64
	for _, file := range c.files {
		size += file.Size()
	}
	// The kernel would grant the memory, and kill the process once it was used.
	if room := availableMemory(); size > room {
		return inFile(location, fmt.Errorf("%w: it has %d bytes, and %d are available", ErrTooLarge, size, room))
	}
	for i, file := range c.files {
		memory, err := c.agent.Alloc(file.Size())
		if err != nil {
			return err
		}
		c.files[i] = memory
		// The header comes too, since an object's checksum is of all of it.
		err = c.agent.Copy(ctx, memory.All(), file.All(), ferry.CopyOptions{})
		_ = file.Close() // it was only read
		if err != nil {
			return inFile(c.paths[i], err)
		}
	}
	c.isLoaded = true
	if c.bucket != nil {
		return c.bucket.Close()
	}
	return nil
}

// availableMemory returns a bound on what this process can add. Only Linux gives one.
func availableMemory() int64 {
	kibibytes := int64(math.MaxInt64 >> 10)
	info, _ := os.ReadFile("/proc/meminfo")
	if _, rest, ok := strings.Cut(string(info), "MemAvailable:"); ok {
		_, _ = fmt.Sscan(rest, &kibibytes)
	}
	return min(kibibytes<<10, cgroup.Memory(os.DirFS("/")))
}
