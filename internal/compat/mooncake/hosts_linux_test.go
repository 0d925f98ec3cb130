package mooncake

import (
	"os"
	"os/exec"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAnotherHostNeedsTheSecretAndIsToldSo(t *testing.T) {
	const farVariable, everywhere, secret = "FERRY_TEST_FAR", "FERRY_LISTEN=", "FERRY_SECRET=ours, and long enough"
	const open, private, advice = "10.1.0.1:7001", "10.1.0.1:7002", "FERRY_SECRET"
	if os.Getenv(farVariable) != "" {
		outsider, member := start(t, everywhere), start(t, everywhere, secret)
		stranger := start(t, everywhere, "FERRY_SECRET=theirs, and long enough")
		Must(member.Probe(Context(t), private))
		WantError(t, ErrOf(outsider.Probe(Context(t), open)), errs.ErrDenied, advice)
		WantError(t, ErrOf(outsider.Probe(Context(t), private)), errs.ErrDenied, advice)
		WantError(t, ErrOf(member.Probe(Context(t), open)), errs.ErrDenied, advice)
		WantError(t, ErrOf(stranger.Probe(Context(t), private)), errs.ErrDenied, advice)
		return
	}
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	if !startOn(t, "10.1.0.1", everywhere, "MC_MIN_RPC_PORT=7001", "MC_MAX_RPC_PORT=7001").hasLogged(advice) {
		t.Error("an engine with no secret has not said that other hosts need one")
	}
	if startOn(t, "10.1.0.1", "FERRY_LISTEN=:7002", secret).hasLogged(advice) || start(t).hasLogged(advice) {
		t.Error("an engine that needs no advice has logged some")
	}
	far := network.Far(exec.Command(os.Args[0], "-test.run="+PatternOf(t)))
	far.Env = append(os.Environ(), farVariable+"=1")
	if out, err := far.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}

	neighbour := startOn(t, "10.1.0.1", everywhere, "MC_MIN_RPC_PORT=7001", "MC_MAX_RPC_PORT=7003")
	Must(neighbour.Probe(Context(t), open))
	if path := neighbour.known(open).peer.Path(); neighbour.Port() != 7003 || path != "shm" {
		t.Errorf("an engine on the same host has port %d, and the path %s", neighbour.Port(), path)
	}
	full := environment("MC_MIN_PRC_PORT=7001", "MC_MAX_PRC_PORT=7003")
	WantError(t, ErrOf(New(Options{Getenv: full, Log: neighbour})), errs.ErrLimit, "MC_MAX_RPC_PORT")
}
