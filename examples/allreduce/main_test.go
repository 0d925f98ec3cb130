package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/openmpi"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// asExample is the argument that makes the test binary the example.
const asExample = "example"

const ranks = 4

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, asExample) {
		main()
		return
	}
	leaktest.Main(m)
}

func TestUnderFerryRun(t *testing.T) {
	var output strings.Builder
	job := launch.Job{Size: ranks, Program: Must(os.Executable()), Args: []string{asExample}, Stdout: &output, Stderr: &output}
	if err := job.Run(Context(t)); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	wantTheLineFromEveryRank(t, output.String())
}

func TestUnderMpirunWithNoSettings(t *testing.T) {
	outcome := openmpi.Find(t).Mpirun(t, ranks, "--oversubscribe", Must(os.Executable()), asExample)
	wantTheLineFromEveryRank(t, outcome.Stdout)
}

func wantTheLineFromEveryRank(t *testing.T, output string) {
	t.Helper()
	var want []string
	for rank := range ranks {
		want = append(want, fmt.Sprintf("rank %d of %d: y = 3.00x + 2.00\n", rank, ranks))
	}
	if !slices.Equal(slices.Sorted(strings.Lines(output)), want) {
		t.Fatalf("the ranks printed:\n%s", output)
	}
}
