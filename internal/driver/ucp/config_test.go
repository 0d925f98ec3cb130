package ucp

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestOnlyTransportsThatCanBeStoppedAreUsed(t *testing.T) {
	for asked, want := range map[string]string{
		"all":                   "rc_mlx5,rc_verbs,dc_mlx5,ud_mlx5,ud_verbs,posix,sysv,tcp",
		"sm,self,cuda":          "posix,sysv",
		"rc_x,cuda_ipc,cma,tcp": "rc_mlx5,tcp,ud_mlx5:aux,ud_verbs:aux",
		`\rc_verbs,ud_v`:        "rc_verbs,ud_verbs,ud_mlx5:aux",
		"^ib,posix":             "sysv,tcp",
		"^ud,shm,tcp":           "rc_mlx5,rc_verbs,dc_mlx5,ud_mlx5:aux,ud_verbs:aux",
	} {
		if got := Must(narrowTransports(asked)); got != want {
			t.Errorf("UCX_TLS=%s becomes %s, not %s", asked, got, want)
		}
	}
	WantError(t, ErrOf(narrowTransports("cma,xpmem")), errs.ErrNotFound, "UCX_TLS=cma,xpmem")
}

func TestTCPKeepsToTheAgentsInterface(t *testing.T) {
	resources := []resource{{"tcp", "eth0"}, {"tcp", "lo"}, {"rc_mlx5", "mlx5_0:1"}}
	if devices, narrowed := withoutOtherInterfaces(resources, loopback); !narrowed || strings.Join(devices, ",") != "lo,mlx5_0:1" {
		t.Errorf("on loopback it uses %v", devices)
	}
	if devices, narrowed := withoutOtherInterfaces(resources, netip.IPv6Unspecified()); narrowed {
		t.Errorf("on every interface it uses only %v", devices)
	}
}

func TestTheDefaultsOnLoopback(t *testing.T) {
	detail := Closing(t, open(t, "^ib")).Info().Detail
	if !strings.Contains(detail, "tcp/lo") || strings.Count(detail, "tcp/") != 1 || !strings.Contains(detail, "posix/") || strings.Contains(detail, "cma") {
		t.Fatal(detail)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	nictest.NeedUCX(t)
	t.Setenv("UCX_TLS", "tcp")
	WantError(t, ErrOf(Open(Options{Devices: []string{"lo", "absent0"}, Listen: loopback})), errs.ErrNotFound, `"absent0"`)
	t.Setenv("UCX_NET_DEVICES", "absent0")
	WantError(t, ErrOf(Open(Options{Listen: loopback})), errs.ErrNotFound, "UCX_NET_DEVICES")
	t.Setenv("UCX_RNDV_THRESH", "much")
	WantError(t, ErrOf(Open(Options{Listen: loopback})), nil, "UCX_* variables")
}
