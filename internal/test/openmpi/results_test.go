package openmpi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const reference = "openmpi"

// referenceOptions turns off two fast paths on which Open MPI 5.0.11 disagrees with its own plain code. Its AVX
// kernels saturate sums of 8 and 16 bits, except in the tail of a vector. Its atomic accumulate takes
// unsigned numbers for signed ones in min and max.
const referenceOptions = "--mca op ^avx --mca osc_rdma_acc_use_amo 0 " +
	"--mca pml ob1 --mca btl self,sm --oversubscribe --mca mpi_yield_when_idle 1"

func TestResultsAgreeWithOpenMPI(t *testing.T) {
	mpi := Find(t)
	program, sharedInputs := mpi.Compile(t, "testdata/interpret.c"), filepath.Join(t.TempDir(), "inputs")
	Check(t, os.WriteFile(sharedInputs, inputs(), 0o600))
	sizes := []int{1, 2, 3, 5, 8}
	if race.Enabled {
		sizes = []int{3} // all of them would take minutes
	}
	for _, ranks := range sizes {
		t.Run(fmt.Sprint(ranks, "_ranks"), func(t *testing.T) {
			dir, all := t.TempDir(), cases(ranks)
			Check(t, os.Link(sharedInputs, filepath.Join(dir, "inputs")))
			for rank := range ranks {
				var plan bytes.Buffer
				for _, c := range all {
					c.step(rank).write(&plan)
				}
				Check(t, os.WriteFile(rankFile(dir, "plan", rank), plan.Bytes(), 0o600))
			}
			mpi.Mpirun(t, ranks, append(strings.Fields(referenceOptions), program, dir, reference)...)
			for transport := range transports {
				t.Run(transport, func(t *testing.T) {
					runFerry(t, ranks, dir, transport)
					for rank := range ranks {
						compare(t, all, dir, transport, rank)
					}
				})
			}
			t.Log(len(all), "cases")
		})
	}
}

func runFerry(t *testing.T, ranks int, dir, transport string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var complaints strings.Builder
	job := launch.Job{
		Size: ranks, Program: Must(os.Executable()), Args: []string{interpretCommand, dir, transport},
		Env: []string{RaceOptions()}, Stderr: &complaints, Label: true,
	}
	if err := job.Run(ctx); err != nil {
		t.Fatalf("%v\n%s", err, &complaints)
	}
}

// compare reports the first few cases in which a rank's results are not Open MPI's.
func compare(t *testing.T, all []testCase, dir, transport string, rank int) {
	open := func(name string) *bufio.Reader {
		file := Must(os.Open(rankFile(dir, name, rank)))
		t.Cleanup(func() { Check(t, file.Close()) })
		if name != reference {
			Check(t, os.Remove(file.Name())) // so that the next run can have its pages
		}
		return bufio.NewReader(file)
	}
	ours, theirs, differences := open(transport), open(reference), 0
	var got, want []byte
	for _, c := range all {
		size := c.step(rank).resultSize()
		got, want = slices.Grow(got[:0], size)[:size], slices.Grow(want[:0], size)[:size]
		Check(t, ErrOf(io.ReadFull(ours, got)))
		Check(t, ErrOf(io.ReadFull(theirs, want)))
		if err := c.difference(got, want); err != nil {
			t.Errorf("rank %d, %v: %v", rank, c, err)
			differences++
			if differences == 5 {
				return
			}
		}
	}
	WantError(t, ErrOf(ours.ReadByte()), io.EOF)
	WantError(t, ErrOf(theirs.ReadByte()), io.EOF)
}

func (s *step) resultSize() int {
	const statusSize = 3 * 8
	size := s.dst.length * elements[s.element].size
	for _, a := range s.actions {
		if a.verb == "receive" {
			size += statusSize
		}
	}
	return size
}

func (c testCase) difference(got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	size := elements[c.element].size
	for at := 0; at < len(want); at += size {
		if ours, theirs := got[at:at+size], want[at:at+size]; !bytes.Equal(ours, theirs) && !c.withinRounding(ours, theirs) {
			return fmt.Errorf("element %d has the bytes %x, and Open MPI's has %x", at/size, ours, theirs)
		}
	}
	return nil
}

// withinRounding allows for the order of a sum or a product of general floats. In any order, k operations
// with unit roundoff u are off by at most γ = ku/(1-ku), times the sum of the magnitudes or the product. Each
// side may be off by that much.
func (c testCase) withinRounding(got, want []byte) bool {
	var ours, theirs, roundoff float64
	switch c.pool {
	case general32:
		decode := func(b []byte) float64 { return float64(math.Float32frombits(binary.NativeEndian.Uint32(b))) }
		ours, theirs, roundoff = decode(got), decode(want), 0x1p-24
	case general64:
		decode := func(b []byte) float64 { return math.Float64frombits(binary.NativeEndian.Uint64(b)) }
		ours, theirs, roundoff = decode(got), decode(want), 0x1p-53
	default:
		return false
	}
	k := float64(c.ranks - 1)
	if c.call == "window" {
		k++ // for what the window held
	}
	gamma := k * roundoff / (1 - k*roundoff)
	switch c.op {
	case "sum":
		return math.Abs(ours-theirs) <= 2*gamma*(k+1)*largestGeneral
	case "product":
		return math.Abs(ours-theirs) <= 2*gamma*math.Abs(theirs)/(1-gamma)
	}
	return false
}
