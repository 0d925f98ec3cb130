package cgroup

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// rootWith takes the text of /proc/self/cgroup, and then pairs of a name under /sys/fs/cgroup and its text.
func rootWith(groups string, files ...string) fstest.MapFS {
	root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(groups)}}
	for ; len(files) > 0; files = files[2:] {
		root["sys/fs/cgroup/"+files[0]] = &fstest.MapFile{Data: []byte(files[1] + "\n")}
	}
	return root
}

func TestTheQuotaIsTheLeastOfAnyGroup(t *testing.T) {
	none := math.Inf(1)
	for _, c := range []struct {
		name string
		root fstest.MapFS
		want float64
	}{
		{"no /proc", nil, none},
		{"v2 without one", rootWith("0::/\n", "cpu.max", "max 100000"), none},
		{"v2", rootWith("0::/\n", "cpu.max", "25000 100000"), 0.25},
		{"v2 above", rootWith("0::/pod/app\n", "pod/app/cpu.max", "400000 100000", "pod/cpu.max", "150000 100000"), 1.5},
		{"v1 without one", rootWith("1:cpu:/\n", "cpu/cpu.cfs_quota_us", "-1", "cpu/cpu.cfs_period_us", "100000"), none},
		{"v1", rootWith("3:cpuset:/b\n1:cpu:/a\n0::/\n", "cpu/a/cpu.cfs_quota_us", "30000", "cpu/a/cpu.cfs_period_us", "10000"), 3},
		{"v1 in a container", rootWith("2:cpu,cpuacct:/docker/1\n", "cpu/cpu.cfs_quota_us", "50000", "cpu/cpu.cfs_period_us", "100000"), 0.5},
		{"nonsense", rootWith("x\n0::a/..\n0::/../..\n", "cpu.max", "5 0"), none},
	} {
		if got := Cores(c.root); got != c.want {
			t.Errorf("%s: got %v cores, want %v", c.name, got, c.want)
		}
	}
}

func TestTheMemoryLimitIsTheLeastOfAnyGroup(t *testing.T) {
	for want, root := range map[int64]fstest.MapFS{
		math.MaxInt64: nil,
		300:           rootWith("0::/\n", "memory.max", "300"),
		200:           rootWith("0::/job/task\n", "job/task/memory.max", "max", "job/memory.max", "200"),
		100:           rootWith("5:cpu:/a\n4:memory:/a\n", "memory/a/memory.limit_in_bytes", "100"),
	} {
		if got := Memory(root); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}
