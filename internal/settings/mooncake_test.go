package settings

import (
	"maps"
	"strings"
	"testing"
)

func TestWhatMooncakeWouldDo(t *testing.T) {
	sysfs := sysfsWith(t, "mlx5_0 mlx5_core ACTIVE", "mlx5_1 mlx5_core ACTIVE", "mlx5_2 mlx5_core DOWN")
	const withRDMA = "shm,rdma,tcp"
	for name, c := range map[string]struct {
		devices     string
		given, want environment
		ignored     string
	}{
		"every NIC":     {"", nil, environment{Transport: withRDMA}, ""},
		"some NICs":     {"mlx5_1, mlx5_2", nil, environment{Transport: withRDMA, RDMADevices: "mlx5_1:1"}, `"mlx5_2"`},
		"an absent NIC": {"mlx5_9", nil, environment{Transport: "shm,tcp"}, `"mlx5_9"`},
		"forced TCP":    {"mlx5_0", environment{"MC_FORCE_TCP": "1"}, environment{Transport: "shm,tcp"}, ""},
		"numbers": {
			"",
			environment{"NCCL_IB_GID_INDEX": "1", "MC_GID_INDEX": "3", "MC_IB_TC": "106", "MC_IB_SL": "16"},
			environment{Transport: withRDMA, GID: "3", TrafficClass: "106"},
			"MC_IB_SL",
		},
	} {
		got, ignored := FromMooncake(func(name string) string { return c.given[name] }, c.devices, sysfs)
		maps.DeleteFunc(got, func(_, value string) bool { return value == "" })
		said := strings.Join(ignored, "; ")
		if !maps.Equal(got, c.want) || !strings.Contains(said, c.ignored) || (said == "") != (c.ignored == "") {
			t.Errorf("%s: got %v, and ignored %q", name, got, said)
		}
	}
}
