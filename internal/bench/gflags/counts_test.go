package gflags

import (
	"slices"
	"testing"

	"github.com/spf13/pflag"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestCounts(t *testing.T) {
	var got []int64
	flags := new(pflag.FlagSet)
	CountsVar(flags, &got, "isl", []int64{1}, "")
	Check(t, flags.Parse([]string{"--isl=8k, 100,1.5K", "--isl=1M"}))
	if !slices.Equal(got, []int64{8192, 100, 1536, 1 << 20}) {
		t.Errorf("got %v", got)
	}
	for _, text := range []string{"", "8KB", "-1", "1.1k", "1,,2"} {
		WantError(t, flags.Set("isl", text), nil, "such as 8192 or 8k")
	}
}
