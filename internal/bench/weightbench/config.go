// Package weightbench is ferry bench weights: a trainer's ranks publish versions of a model, and replicas of a server
// fetch each in their own sharding.
package weightbench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
)

// Shardings are the values of --sharding and --receiver_sharding.
var Shardings = []string{"tp", "rows", "columns"}

// Memories are the values of --memory.
var Memories = append(slices.Clone(bench.Memories), bench.GPUMemory)

// A Config is the settings of a run.
type Config struct {
	Model                      model.Model `json:"-"`
	TP, ReceiverTP, Receivers  int64
	Sharding, ReceiverSharding string
	MaxBytes                   int64 // or bench.Auto
	Iterations                 int64
	Transport, Memory          string
	Spare                      bool
}

// Check needs no model.
func (c Config) Check() error {
	err := cmp.Or(
		bench.Within("tp", c.TP, 1, bootstrap.MaxSize),
		bench.Within("receiver_tp", c.ReceiverTP, 1, bootstrap.MaxSize),
		bench.Within("receivers", c.Receivers, 1, bootstrap.MaxSize),
		bench.Within("num_iter", c.Iterations, 1, 1<<20),
		bench.OneOf("sharding", c.Sharding, Shardings...),
		bench.OneOf("receiver_sharding", c.ReceiverSharding, Shardings...),
		bench.OneOf("memory", c.Memory, Memories...),
	)
	if err == nil && c.Ranks() > bootstrap.MaxSize {
		err = fmt.Errorf("that is %d processes, and there may be at most %d", c.Ranks(), bootstrap.MaxSize)
	}
	return err
}

// Ranks returns how many processes there are. The trainer's come first, and then each replica's.
func (c Config) Ranks() int { return int(c.TP + c.Receivers*c.ReceiverTP) }

// A part is one rank's share of each tensor.
type part struct {
	sharding    string
	rank, ranks int
}

func (c Config) publishes(rank int) bool { return rank < int(c.TP) }

func (c Config) partOf(rank int) part {
	if c.publishes(rank) {
		return part{c.Sharding, rank, int(c.TP)}
	}
	return part{c.ReceiverSharding, (rank - int(c.TP)) % int(c.ReceiverTP), int(c.ReceiverTP)}
}
