// Package kvbench measures the hand-over of KV caches from prefill ranks to decode ranks, a prompt at a
// time or as a trace has them arrive. It moves bytes only by the public API. docs/reference/bench.md defines
// every figure.
package kvbench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
)

const (
	maxRanks      = 1 << 12
	maxPageTokens = 1 << 12
	maxTokens     = 1 << 26
	maxDepth      = 1 << 10
)

// Layouts are the values of --kv_layout.
var Layouts = []string{"NHD", "HND"}

// Memories are the values of --memory.
var Memories = append(slices.Clone(bench.Memories), bench.GPUMemory)

// Shares are the values of --share.
var Shares = []string{"pool", "request"}

// Config describes a run. Its errors name the flags that set it.
type Config struct {
	Model               model.Model
	PrefillTP, DecodeTP int64
	PageTokens          int64  // may be bench.Auto
	Layout              string // "NHD" or "HND"

	Op        string // "READ" or "WRITE"
	Transport string // the value of --transport
	Memory    string // one of Memories
	Share     string // one of Shares
	PoolSize  int64  // may be bench.Auto
	Check     bool

	// Either each length is measured by itself,
	Lengths    []int64
	Iterations int64
	// or a trace is replayed.
	Trace *Trace
	Speed float64
	Depth int64
}

// validate fills in defaults, and checks each setting by itself.
func (c *Config) validate() error {
	c.Op, c.Layout = strings.ToUpper(c.Op), strings.ToUpper(c.Layout)
	if c.PageTokens == bench.Auto {
		c.PageTokens = c.Model.PageTokens()
	}
	problems := []error{
		bench.Within("tp", c.PrefillTP, 1, maxRanks),
		bench.Within("decode_tp", c.DecodeTP, 1, maxRanks),
		bench.Within("page_size", c.PageTokens, 1, maxPageTokens),
		bench.OneOf("kv_layout", c.Layout, Layouts...),
		bench.OneOf("op_type", c.Op, bench.Ops...),
		bench.OneOf("memory", c.Memory, Memories...),
		bench.OneOf("share", c.Share, Shares...),
		bench.Within("num_iter", c.Iterations, 1, 1<<40),
		bench.Within("pipeline_depth", c.Depth, 1, maxDepth),
	}
	for _, length := range c.Lengths {
		problems = append(problems, bench.Within("isl", length, 1, maxTokens))
	}
	if c.Trace == nil && len(c.Lengths) == 0 {
		problems = append(problems, errors.New("--isl has no length"))
	}
	if !(c.Speed >= 1e-3 && c.Speed <= 1e9) {
		problems = append(problems, fmt.Errorf("--speed is %g, and must be from 0.001 to 1e9", c.Speed))
	}
	return cmp.Or(problems...)
}

func (c *Config) perRequest() bool { return c.Share == "request" }

// roles returns those of the initiators and of the targets.
func (c *Config) roles() (local, remote role) {
	if c.Op == "READ" {
		return decode, prefill
	}
	return prefill, decode
}
