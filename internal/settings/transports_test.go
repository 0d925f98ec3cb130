package settings

import (
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func (env environment) get(name string) string { return env[name] }

func TestTheOrderOfTransportsIsKept(t *testing.T) {
	for _, c := range []struct{ flag, variable, path, fallback string }{
		{"", "tcp,shm", "tcp", ""},
		{"tcp", "malformed", "tcp", ""},
		{" RDMA, tcp,", "shm", "tcp", "rdma"},
	} {
		env := environment{Transport: c.variable, RDMADevices: "absent", LogLevel: "not about transports"}
		config := Must(Paths(c.flag, env.get))
		a, b := Must(ferry.NewAgent("a", config)), Must(ferry.NewAgent("b", config))
		peer := Must(a.Connect(Context(t), b.Ticket()))
		want(t, peer.Path(), `"`+c.path+`"`)
		if c.fallback == "" {
			Check(t, peer.Fallback())
		} else {
			WantError(t, peer.Fallback(), nil, c.fallback)
		}
		a.Close()
		b.Close()
	}
}

func TestOptionsForNICsDoNothingUntilTheyAreAskedFor(t *testing.T) {
	s := Must(environment{
		RDMADevices: "mlx5_0:2, mlx5_1", GID: "0", TrafficClass: "255", ServiceLevel: "15", RDMAQueues: "8", FabricProvider: "verbs;ofi_rxm", FabricDevices: "a,b",
	}.read())
	r, f := s.RDMAOptions(), s.FabricOptions()
	want(t, []any{r.Devices, f.Provider, f.Devices}, `[["mlx5_0:2" "mlx5_1"] "verbs;ofi_rxm" ["a" "b"]]`)
	if *r.GIDIndex != 0 || r.TrafficClass != 255 || r.ServiceLevel != 15 || r.Queues != 8 || s.Server(io.Discard).Transports != nil {
		t.Fatalf("got %+v and %v", r, s.TransportNames())
	}
}

func TestAMalformedChoiceIsNamed(t *testing.T) {
	for _, c := range [][3]string{
		{Transport, "tcp,mail", "shm, tcp, rdma, fabric or ucx"},
		{Transport, ",", "shm, tcp, rdma, fabric or ucx"},
		{Transport, "tcp,TCP", "twice"},
		{RDMADevices, "a,a", "twice"},
		{FabricDevices, ",", "nothing"},
		{GID, "-1", "0 to 255"},
		{TrafficClass, "256", "0 to 255"},
		{RDMAQueues, "0", "1 to 8"},
		{ServiceLevel, "16", "0 to 15"},
	} {
		WantError(t, ErrOf(Paths("", environment{c[0]: c[1]}.get)), nil, c[0], c[2])
	}
	WantError(t, ErrOf(Paths("mail", environment{}.get)), nil, `--transport="mail"`)
}

// Whatever links purego is a dynamic program.
func TestOnlyThePackagesForHardwareLoadLibraries(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./group", "./etcd", "./metrics", "./store/file", "./store/s3")
	list.Dir = "../.."
	if linked := string(Must(list.Output())); strings.Contains(linked, "purego") || !strings.Contains(linked, "internal/engine") {
		t.Fatalf("they link:\n%s", linked)
	}
}
