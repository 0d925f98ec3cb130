package copybench

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// The values of the two --*_seg_type flags.
const (
	hostMemory = "DRAM"
	gpuMemory  = "VRAM"
)

// gpuBufferSize is how much of a GPU's memory is filled or checked at a time.
const gpuBufferSize = 4 << 20

// A pool is memory that holds one flow's blocks, on the host or on a GPU.
type pool struct {
	*ferry.Region
	gpu  *cuda.Memory
	flow int
	// mappable says that targets may map it, as they must for a delegated write
	// from GPU to GPU.
	mappable bool
}

// newPool touches every page, so that no round pays for page faults. The agent closes the pool.
func newPool(agent *ferry.Agent, c *Config, flow int, at flowEnd) (p pool, err error) {
	p.flow = flow
	switch {
	case at.segment == gpuMemory:
		p.gpu, err = cuda.Alloc(at.device, c.poolSize)
		if err != nil {
			return p, fmt.Errorf("a pool in %s: %w", gpuMemory, err)
		}
		p.Region, err = attach(agent, p.gpu)
	case c.Memory != "register":
		p.Region, err = agent.Alloc(c.poolSize)
	default:
		p.Region, err = agent.Register(make([]byte, c.poolSize))
	}
	if err != nil {
		return p, err
	}
	return p, p.fill(0, 0, int(c.poolSize))
}

// registerAgain returns a new region that holds the chosen blocks, and where
// they lie in it. For scattered blocks that is all of the pool.
func (p pool) registerAgain(agent *ferry.Agent, c choice) (*ferry.Region, choice, error) {
	off, size := c.first*c.Block, c.bytes()
	c.first = 0
	if c.picked != nil {
		size = int(p.Size())
	}
	if p.gpu == nil {
		region, err := agent.Register(p.Bytes()[off:][:size])
		return region, c, err
	}
	memory, err := cuda.Wrap(p.gpu.Pointer()+uintptr(off), int64(size))
	if err != nil {
		return nil, c, err
	}
	region, err := attach(agent, memory)
	if err == nil && p.mappable {
		err = shareMappable(agent, region)
	}
	return region, c, err
}

// shareMappable makes a share that lasts as long as the region.
func shareMappable(agent *ferry.Agent, region *ferry.Region) error {
	_, err := agent.Share(region.All(), ferry.ShareOptions{Access: ferry.Read, Mappable: true})
	return err
}

// attach closes the store if it fails.
func attach(agent *ferry.Agent, store ferry.Store) (*ferry.Region, error) {
	region, err := agent.Attach(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return region, nil
}

// fill writes the pattern to some bytes of the pool.
func (p pool) fill(pat bench.Pattern, off, size int) error {
	if p.gpu == nil {
		pat.Fill(p.Bytes()[off:][:size], off)
		return nil
	}
	buf := make([]byte, min(size, gpuBufferSize))
	for end := off + size; off < end; off += len(buf) {
		part := buf[:min(len(buf), end-off)]
		pat.Fill(part, off)
		if _, err := p.gpu.WriteAt(part, int64(off)); err != nil {
			return err
		}
	}
	return nil
}

// block returns the bytes of one, which are a copy if they are a GPU's.
func (p pool) block(sh shape, index int) ([]byte, error) {
	if p.gpu == nil {
		return sh.blockOf(p.Bytes(), index), nil
	}
	buf := make([]byte, sh.Block)
	_, err := p.gpu.ReadAt(buf, int64(index*sh.Block))
	return buf, err
}

// fillBlocks writes only the blocks at one end of the plan.
func (p pool) fillBlocks(pat bench.Pattern, pl plan, end side) error {
	for request := range pl.Distinct {
		for _, block := range pl.blocks(end, request) {
			if err := p.fill(pat, block*pl.Shape.Block, pl.Shape.Block); err != nil {
				return err
			}
		}
	}
	return nil
}

// verify checks every byte that the plan writes to the pool.
func (p pool) verify(pat bench.Pattern, pl plan) error {
	for m := range pl.moves() {
		arrived, err := p.block(pl.Shape, m.to)
		if err != nil {
			return err
		}
		if !pat.Matches(arrived, m.from*pl.Shape.Block) {
			return pl.errMismatch(m)
		}
	}
	return nil
}

// fallback says why copies of the pool were staged when they need not have
// been, if they were.
func (p pool) fallback() error {
	if p.gpu == nil {
		return nil
	}
	return p.gpu.Fallback()
}
