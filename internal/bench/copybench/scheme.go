package copybench

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/bench"
)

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
