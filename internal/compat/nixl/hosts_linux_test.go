package nixl

import (
	"os"
	"os/exec"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAListenerAnswersAnotherHostOnlyWithASecret(t *testing.T) {
	const farVariable, everywhere, secret = "FERRY_TEST_FAR", "FERRY_LISTEN=", "FERRY_SECRET=ours, and long enough"
	if os.Getenv(farVariable) != "" {
		outsider, member := start(t, "outsider", everywhere), start(t, "member", everywhere, secret)
		Check(t, outsider.Fetch("open", "10.1.0.1:7001", ""))
		Check(t, member.Fetch("private", "10.1.0.1:7002", ""))
		Eventually(t, "both are answered", func() bool { return member.knows("private") && outsider.hasLogged("set FERRY_SECRET") })
		WantError(t, outsider.Check("open", addr.DRAM, nil), errs.ErrNotFound)
		return
	}
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	startOn(t, "open", 7001, everywhere)
	startOn(t, "private", 7002, everywhere, secret)
	far := network.Far(exec.Command(os.Args[0], "-test.run="+PatternOf(t)))
	far.Env = append(os.Environ(), farVariable+"=1")
	if out, err := far.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	neighbour := start(t, "neighbour")
	Check(t, neighbour.Fetch("open", "10.1.0.1:7001", ""))
	Eventually(t, "this host is answered at its own address", func() bool { return neighbour.knows("open") })
}
