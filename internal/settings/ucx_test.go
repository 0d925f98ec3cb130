package settings

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// sysfsWith has a port for each "DEVICE DRIVER STATE".
func sysfsWith(t *testing.T, ports ...string) string {
	sysfs := t.TempDir()
	for _, port := range ports {
		words := strings.Fields(port)
		directory := filepath.Join(sysfs, "class/infiniband", words[0])
		Check(t, errors.Join(os.MkdirAll(directory+"/ports/1", 0o700), os.Mkdir(directory+"/device", 0o700),
			os.Symlink("../../bus/pci/drivers/"+words[1], directory+"/device/driver"),
			os.WriteFile(directory+"/ports/1/state", []byte("4: "+words[2]+"\n"), 0o600)))
	}
	return sysfs
}

func TestWhatUCXWouldDo(t *testing.T) {
	none := sysfsWith(t)
	dgx := sysfsWith(t, "mlx5_0 mlx5_core ACTIVE", "mlx5_1 mlx5_core ACTIVE", "mlx5_2 mlx5_core DOWN")
	p5 := sysfsWith(t, "rdmap79s0 efa ACTIVE", "rdmap80s0 efa ACTIVE")
	both := sysfsWith(t, "rdmap79s0 efa ACTIVE", "ibp1s0 mlx5_core DOWN")
	const devices, withRDMA = "UCX_NET_DEVICES", "shm,rdma,tcp"
	for name, c := range map[string]struct {
		sysfs       string
		given, want environment
		ignored     []string
	}{
		"no NIC":     {none, nil, environment{Transport: "shm,tcp"}, nil},
		"InfiniBand": {dgx, environment{devices: "all", "UCX_TLS": "all", "UCX_IB_SL": "auto"}, environment{Transport: withRDMA}, nil},
		"EFA":        {p5, nil, environment{Transport: "shm,fabric,tcp"}, nil},
		"both":       {both, nil, environment{Transport: "shm,rdma,fabric,tcp"}, nil},
		"one EFA":    {p5, environment{devices: "rdmap80s0:1"}, environment{Transport: "shm,fabric,tcp", FabricDevices: "rdmap80s0-rdm"}, nil},
		"some ports": {
			dgx,
			environment{devices: "mlx5_1:1,mlx5_2:1,mlx5_9:1"},
			environment{Transport: withRDMA, RDMADevices: "mlx5_1:1"},
			[]string{`"mlx5_2:1"`, `"mlx5_9:1"`},
		},
		"all but one": {dgx, environment{devices: "^mlx5_1:1"}, environment{Transport: withRDMA, RDMADevices: "mlx5_0:1"}, nil},
		"only TCP":    {dgx, environment{devices: "eth0,eth2"}, environment{Transport: "shm,tcp", Interfaces: "eth0"}, []string{`"eth2"`}},
		"not eth0":    {none, environment{devices: "^eth0"}, environment{Transport: "shm,tcp", Interfaces: "eth1"}, nil},
		"numbers": {
			dgx,
			environment{"UCX_IB_GID_INDEX": "3", "UCX_IB_TRAFFIC_CLASS": "0", "UCX_IB_SL": "1", "UCX_RC_MLX5_SL": "5"},
			environment{Transport: withRDMA, GID: "3", TrafficClass: "0", ServiceLevel: "5"},
			nil,
		},
		"the rest": {
			none,
			environment{"UCX_IB_SL": "16", "UCX_TLS": "tcp", "UCX_LOG_LEVEL": "info"},
			environment{Transport: "shm,tcp"},
			[]string{`UCX_IB_SL="16": it must be a number from 0 to 15`, "UCX_TLS: set FERRY_TRANSPORT"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			values, ignored := FromUCX(c.given.get, c.sysfs, []netwatch.Interface{{Name: "eth0", Up: true}, {Name: "eth1", Up: true}, {Name: "eth2"}})
			maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
			if !maps.Equal(values, c.want) || len(ignored) != len(c.ignored) {
				t.Fatalf("got %v, ignoring %q", values, ignored)
			}
			for i, phrase := range c.ignored {
				WantError(t, errors.New(ignored[i]), nil, phrase)
			}
			if r := Must(environment(values).read()).RDMAOptions(); r.BestEffort != (values[TrafficClass] == "0") {
				t.Errorf("got %+v", r)
			}
		})
	}
}
