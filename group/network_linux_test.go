package group

import (
	"os"
	"os/exec"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Ranks 0 and 1 reach the root by loopback, which rank 2 could not dial them at.
func TestRanksOnTwoNetworksLearnAddressesThatAllCanReach(t *testing.T) {
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	far := exec.Command(os.Args[0])
	far.Env = append(os.Environ(), roleVariable+"=member", settingVariable+"=shm", "FERRY_RANK=2", "FERRY_SIZE=3", "FERRY_ROOT=10.2.0.1:7400")
	far.Stderr = os.Stderr
	left := Begin(network.Far(far).Run)
	ranks := joinAll(t, []Config{
		{Rank: 0, Size: 3, Root: ":7400", Agent: overShm.agent()},
		{Rank: 1, Size: 3, Root: "127.0.0.1:7400", Agent: overShm.agent()},
	})
	run(t, ranks, beMember)
	g := ranks[1]
	Check(t, g.Fallback(0))
	WantError(t, g.Fallback(2), nil, "shm: ")
	Check(t, equal([]string{g.Path(0), g.Path(2), g.Path(3)}, []string{"shm", "tcp", ""}))
	Check(t, equal([]bool{g.Encrypted(0), g.Encrypted(2), g.Encrypted(3)}, []bool{false, true, false}))
	Check(t, Await(t, left, "the far rank"))
}

func TestAGroupOutlivesOneOfItsNamedInterfaces(t *testing.T) {
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	agent := overShm.agent()
	agent.Interfaces = []string{"cable*"}
	far := exec.Command(os.Args[0])
	far.Env = append(os.Environ(), roleVariable+"=member twice", "FERRY_SECRET="+string(agent.Secret), "FERRY_INTERFACES=cable*",
		"FERRY_RANK=1", "FERRY_SIZE=2", "FERRY_ROOT=10.1.0.1:7400")
	far.Stderr = os.Stderr
	left := Begin(network.Far(far).Run)
	ranks := joinAll(t, []Config{{Rank: 0, Size: 2, Root: ":7400", Agent: agent}})
	run(t, ranks, beMember)
	network.IP("link set cable1 down")
	run(t, ranks, beMember)
	Check(t, Await(t, left, "the far rank"))
}
