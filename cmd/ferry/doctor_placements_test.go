package main

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/doctor"
)

func TestDoctorPrintsTheTableOfNICs(t *testing.T) {
	var text strings.Builder
	err := printReport(&text, &doctor.Report{Placements: []doctor.Placement{
		{Memory: "GPU 0", NICs: []string{"mlx5_0"}, Distance: "same switch", Spare: "mlx5_1"},
		{Memory: "host memory", NICs: []string{"mlx5_0", "mlx5_1"}},
	}}, "text")
	const want = `
Memory       Distance     Spare   NICs
GPU 0        same switch  mlx5_1  mlx5_0
host memory  -            -       mlx5_0 mlx5_1
`
	if err != nil || text.String() != want {
		t.Errorf("got %s%v", &text, err)
	}
}
