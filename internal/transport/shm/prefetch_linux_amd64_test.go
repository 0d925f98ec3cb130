//go:build !purego

package shm

import (
	"bytes"
	"os"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestPrefetchWIsUsedWhereTheKernelListsIt(t *testing.T) {
	if listed := bytes.Contains(Must(os.ReadFile("/proc/cpuinfo")), []byte(" 3dnowprefetch")); hasPrefetchW && !listed {
		t.Error("it is used, and not listed")
	} else if listed && !hasPrefetchW {
		t.Error("it is listed, and not used")
	}
}
