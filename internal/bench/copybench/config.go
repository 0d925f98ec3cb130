package copybench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench"
)

const (
	maxInFlight = 1 << 16
	maxBatch    = 1 << 24
	maxDevices  = 256
	// largeBlock is the size above which Config.LargeDivisor applies.
	largeBlock = 1 << 20
)

// The values of --layout, --initiator_seg_type and --target_seg_type, --scheme and --mode.
var (
	Layouts  = []string{"hot", "scatter"}
	Segments = []string{hostMemory, gpuMemory}
	Schemes  = []string{"pairwise", "manytoone", "onetomany", "tp"}
	Modes    = []string{"SG", "MG"}
)

// Config describes a sweep. Its JSON names, which its errors use too, are those of the flags that set it.
type Config struct {
	Op     string `json:"op_type"`
	Layout string `json:"layout"`
	Memory string `json:"memory"`

	InitiatorSegment string `json:"initiator_seg_type"`
	TargetSegment    string `json:"target_seg_type"`
	Scheme           string `json:"scheme"`
	Mode             string `json:"mode"`
	InitiatorDevices int64  `json:"num_initiator_dev"`
	TargetDevices    int64  `json:"num_target_dev"`

	StartBlock int64 `json:"start_block_size"`
	MaxBlock   int64 `json:"max_block_size"`
	StartBatch int64 `json:"start_batch_size"`
	MaxBatch   int64 `json:"max_batch_size"`
	Threads    int64 `json:"num_threads"`
	Depth      int64 `json:"pipeline_depth"`

	// These three may be Auto.
	Iterations int64 `json:"num_iter"`
	Warmup     int64 `json:"warmup_iter"`
	TotalSize  int64 `json:"total_buffer_size"`

	LargeDivisor int64 `json:"large_blk_iter_ftr"`
	Recreate     bool  `json:"recreate_xfer"`
	Reregister   bool  `json:"reregister_mem"`
	Notify       bool  `json:"notify"`
	Check        bool  `json:"check_consistency"`
	Baseline     bool  `json:"baseline"`
	ThroughRing  bool  `json:"ring,omitempty"` // for --backend GPUNETIO

	Seed uint64 `json:"-"` // for the positions of scattered blocks

	poolSize int64 // of each flow's pool at each end
}

// A shape is one row of the sweep.
type shape struct {
	Block, Batch int
}

func (s shape) bytes() int { return s.Block * s.Batch }

func (s shape) blockOf(pool []byte, index int) []byte { return pool[index*s.Block:][:s.Block] }

// initiatorSide is the side of the copies that lies in the initiators' pools.
func (c *Config) initiatorSide() side {
	if c.writes() {
		return source
	}
	return destination
}

func (c *Config) targetSide() side { return c.initiatorSide().other() }
func (c *Config) writes() bool     { return c.Op == "WRITE" }
func (c *Config) scatters() bool   { return c.Layout == "scatter" }
func (c *Config) inFlight() int    { return int(c.Threads * c.Depth) }

func (c *Config) notification() []byte {
	if c.Notify {
		return []byte("complete")
	}
	return nil
}

func (c *Config) betweenGPUs() bool {
	return c.InitiatorSegment == gpuMemory && c.TargetSegment == gpuMemory
}

func (c *Config) optsInToMapping() bool {
	return c.betweenGPUs() || (c.Memory == "mapped" && c.TargetSegment == hostMemory)
}

// shapes doubles the block size, and for each the batch size.
func (c *Config) shapes() iter.Seq[shape] {
	return func(yield func(shape) bool) {
		for block := c.StartBlock; block <= c.MaxBlock; block *= 2 {
			for batch := c.StartBatch; batch <= c.MaxBatch; batch *= 2 {
				if !yield(shape{int(block), int(batch)}) {
					return
				}
			}
		}
	}
}

// countFor applies LargeDivisor to a count of requests that the user gave.
func (c *Config) countFor(sh shape, given int64) int {
	if given <= 0 || sh.Block <= largeBlock {
		return int(given)
	}
	return int((given-1)/c.LargeDivisor + 1)
}

// commonSettings are those on which the processes of a run must agree, by flag.
func (c *Config) commonSettings() map[string]string {
	var values map[string]json.RawMessage
	text, _ := json.Marshal(c) // of plain fields, so neither can fail
	_ = json.Unmarshal(text, &values)
	settings := make(map[string]string)
	for name, value := range values {
		settings["--"+name] = string(value)
		if string(value) == strconv.Itoa(bench.Auto) {
			settings["--"+name] = "not given"
		}
	}
	return settings
}

// validate normalises the settings, and checks them against each other and
// against the machine's memory.
func (c *Config) validate(memory int64) error {
	for _, word := range []*string{&c.Op, &c.InitiatorSegment, &c.TargetSegment, &c.Mode} {
		*word = strings.ToUpper(*word)
	}
	c.Scheme, c.Recreate = strings.ToLower(c.Scheme), c.Recreate || c.Reregister
	err := cmp.Or(
		bench.OneOf("op_type", c.Op, bench.Ops...),
		bench.OneOf("layout", c.Layout, Layouts...),
		bench.OneOf("memory", c.Memory, bench.Memories...),
		bench.OneOf("initiator_seg_type", c.InitiatorSegment, Segments...),
		bench.OneOf("target_seg_type", c.TargetSegment, Segments...),
		bench.OneOf("mode", c.Mode, Modes...),
		bench.Within("num_initiator_dev", c.InitiatorDevices, 1, maxDevices),
		bench.Within("num_target_dev", c.TargetDevices, 1, maxDevices),
		bench.Within("start_block_size", c.StartBlock, 1, memory),
		bench.Within("start_batch_size", c.StartBatch, 1, maxBatch),
		bench.Within("num_threads", c.Threads, 1, maxInFlight),
		bench.Within("large_blk_iter_ftr", c.LargeDivisor, 1, 1<<31),
	)
	if err != nil {
		return err
	}
	if c.Baseline && (c.flows() > 1 || c.InitiatorSegment != hostMemory || c.TargetSegment != hostMemory) {
		return errors.New("--baseline is for one device on each side, in " + hostMemory)
	}
	return cmp.Or(
		c.checkScheme(),
		bench.Within("max_block_size", c.MaxBlock, c.StartBlock, memory),
		bench.Within("max_batch_size", c.MaxBatch, c.StartBatch, maxBatch),
		bench.Within("pipeline_depth", c.Depth, 1, maxInFlight/c.Threads),
	)
}

// sizePools divides TotalSize between the flows of the process that has the
// most.
func (c *Config) sizePools(memory, scatterPool int64) error {
	var largest shape
	for largest = range c.shapes() {
		// Compared as floats, because the product may overflow.
		if need := float64(largest.Block) * float64(largest.Batch) * float64(c.inFlight()); need > float64(memory) {
			return fmt.Errorf("%d requests of %d blocks of %d bytes need more than this machine's %d bytes of memory; lower --max_block_size or --max_batch_size",
				c.inFlight(), largest.Batch, largest.Block, memory)
		}
	}
	need, flows := int64(largest.bytes()*c.inFlight()), c.mostFlows()
	switch {
	case c.TotalSize != bench.Auto && c.TotalSize < int64(largest.bytes()):
		return fmt.Errorf("--total_buffer_size is %d, but block size x batch size reaches %d", c.TotalSize, largest.bytes())
	case !c.scatters():
		c.poolSize = need // the rest would never be touched
	case c.TotalSize == bench.Auto:
		c.poolSize = max(need, scatterPool/flows)
	default:
		c.poolSize = max(need, c.TotalSize/flows)
	}
	return nil
}

// A flow is the traffic between one device of the initiators and one of the
// targets, and has a pool on each. Every scheme has a flow for each device of
// the side that has more, and assigns them in order to those of the other.

func (c *Config) checkScheme() error {
	initiators, targets := c.InitiatorDevices, c.TargetDevices
	var need string
	switch {
	case c.Scheme == "pairwise" && initiators != targets:
		need = "as many devices on each side"
	case c.Scheme == "manytoone" && targets != 1:
		need = "one target device"
	case c.Scheme == "onetomany" && initiators != 1:
		need = "one initiator device"
	case c.Scheme == "tp" && max(initiators, targets)%min(initiators, targets) != 0:
		need = "one side's devices to be a multiple of the other's"
	default:
		return bench.OneOf("scheme", c.Scheme, Schemes...)
	}
	return fmt.Errorf("--scheme %s needs %s, but --num_initiator_dev is %d and --num_target_dev is %d", c.Scheme, need, initiators, targets)
}

func (c *Config) flows() int { return int(max(c.InitiatorDevices, c.TargetDevices)) }

// mostFlows is how many the busiest process has.
func (c *Config) mostFlows() int64 {
	return int64(c.flows() / min(c.initiators(), c.targets()))
}

// initiators and targets count processes. The initiators have the low ranks.
func (c *Config) initiators() int { return c.processesFor(c.InitiatorDevices) }
func (c *Config) targets() int    { return c.processesFor(c.TargetDevices) }

func (c *Config) processesFor(devices int64) int {
	if c.Mode == "MG" {
		return 1
	}
	return int(devices)
}

// A flowEnd is one end of a flow.
type flowEnd struct {
	rank, device int
	segment      string
}

func (c *Config) initiatorOf(flow int) flowEnd {
	return flowEnd{flow * c.initiators() / c.flows(), flow * int(c.InitiatorDevices) / c.flows(), c.InitiatorSegment}
}

func (c *Config) targetOf(flow int) flowEnd {
	return flowEnd{c.initiators() + flow*c.targets()/c.flows(), flow * int(c.TargetDevices) / c.flows(), c.TargetSegment}
}
