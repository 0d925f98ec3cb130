package copybench

import (
	"errors"
	"fmt"
	"slices"
	"sort"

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
	return p.eachBlock(pl, end, true, func(m move, block []byte) error {
		pat.Fill(block, m.at(end)*len(block))
		return nil
	})
}

// verify checks every byte that the plan writes to the pool.
func (p pool) verify(pat bench.Pattern, pl plan) error {
	return p.eachBlock(pl, destination, false, func(m move, block []byte) error {
		if !pat.Matches(block, m.from*len(block)) {
			return pl.errMismatch(m)
		}
		return nil
	})
}

// eachBlock visits the blocks at one end of the plan. A GPU's are copied to the host with their neighbours, and back
// if they change, since a call for each small block would take longer than the benchmark.
func (p pool) eachBlock(pl plan, end side, changes bool, visit func(move, []byte) error) error {
	if p.gpu == nil {
		for m := range pl.moves() {
			if err := visit(m, pl.Shape.blockOf(p.Bytes(), m.at(end))); err != nil {
				return err
			}
		}
		return nil
	}
	moves := slices.SortedFunc(pl.moves(), func(a, b move) int { return a.at(end) - b.at(end) })
	size := pl.Shape.Block
	buf := make([]byte, max(gpuBufferSize, size))
	for len(moves) > 0 {
		first := moves[0].at(end)
		count := sort.Search(len(moves), func(i int) bool { return moves[i].at(end)-first >= len(buf)/size })
		span := buf[:(moves[count-1].at(end)-first+1)*size]
		if _, err := p.gpu.ReadAt(span, int64(first*size)); err != nil {
			return err
		}
		for _, m := range moves[:count] {
			if err := visit(m, pl.Shape.blockOf(span, m.at(end)-first)); err != nil {
				return err
			}
		}
		if changes {
			if _, err := p.gpu.WriteAt(span, int64(first*size)); err != nil {
				return err
			}
		}
		moves = moves[count:]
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
