package copybench

import (
	"context"
	"fmt"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestSchemesJoinTheRightDevices(t *testing.T) {
	for _, c := range []struct {
		scheme              string
		initiators, targets int64
		flows               string // each as the initiator's rank and the target's, with a process for each device
		batches             int64  // that an iteration moves, over all initiators
	}{
		{"pairwise", 2, 2, "0-2 1-3 ", 2},
		{"manytoone", 2, 1, "0-2 1-2 ", 2},
		{"onetomany", 1, 3, "0-1 0-2 0-3 ", 3},
		{"tp", 2, 4, "0-2 0-3 1-4 1-5 ", 4},
		{"tp", 4, 2, "0-4 1-4 2-5 3-5 ", 4},
	} {
		for _, config := range []Config{smallSweep("READ", "scatter"), smallSweep("WRITE", "hot")} {
			config.Scheme, config.InitiatorDevices, config.TargetDevices = c.scheme, c.initiators, c.targets
			config.Threads, config.Depth, config.Iterations = 2, 2, 4
			if config.writes() {
				config.Mode = "SG"
				var flows string
				for flow := range config.flows() {
					flows += fmt.Sprintf("%d-%d ", config.initiatorOf(flow).rank, config.targetOf(flow).rank)
				}
				if flows != c.flows {
					t.Errorf("%v has the flows %s", c, flows)
				}
			}
			Check(t, withRunner(t.Context(), config, inGoroutines(t, config), func(ctx context.Context, s *runner, _ string) error {
				row, err := s.measureRow(ctx, shape{100, 4})
				if want := 4 * c.batches * 400; row.Bytes != want || row.TargetBytes != want {
					t.Errorf("%v, %s: got %+v", c, config.Mode, row)
				}
				return err
			}))
		}
	}
}

func TestEachIterationMayHaveANewRequestAndRegion(t *testing.T) {
	for _, c := range []struct {
		layout               string
		recreate, reregister bool
		requests, regions    int
	}{{"hot", false, false, 7, 0}, {"hot", true, false, 14, 0}, {"hot", false, true, 14, 14}, {"scatter", false, true, 14, 14}} {
		config := smallSweep("READ", c.layout)
		config.Iterations, config.Recreate, config.Reregister, config.Check = 14, c.recreate, c.reregister, false
		Check(t, withRunner(t.Context(), config, &Files{Count: 1, Dir: t.TempDir()}, func(ctx context.Context, s *runner, _ string) error {
			in, locals := s.role.(*initiator), []ferry.List(nil)
			honest := in.prepare
			in.prepare = func(dst, src ferry.List) (prepared, error) {
				locals = append(locals, dst)
				return honest(dst, src)
			}
			_, err := s.measureRow(ctx, shape{100, 4})
			for i := range in.requests {
				Check(t, in.release(i))
			}
			closed := 0
			for _, list := range locals {
				if s.agent.Copy(ctx, list, list, ferry.CopyOptions{}) != nil {
					closed++
				}
			}
			if len(locals) != c.requests || closed != c.regions {
				t.Errorf("%v: got %d requests, and %d regions of their own", c, len(locals), closed)
			}
			return err
		}))
	}
}
