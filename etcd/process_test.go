package etcd_test

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const childVariable = "FERRY_TEST_ETCD_CHILD"

// runChild is an agent named "child", which lives until its input ends.
func runChild(endpoints string) {
	log := slog.New(slog.NewTextHandler(os.Stdout, nil))
	dir := Must(etcd.Open(context.Background(), etcd.Config{Endpoints: []string{endpoints}, Lease: shortLease, Timeout: Patience}))
	Must(ferry.NewAgent("child", ferry.Config{Directory: dir, Logger: log, Transports: []ferry.Transport{ferry.TCP()}}))
	log.Info("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startChild(t *testing.T, c *etcdtest.Cluster) (*fault.Process, *logBuffer) {
	log := new(logBuffer)
	command := exec.Command(Must(os.Executable()))
	command.Env = append(os.Environ(), childVariable+"="+strings.Join(c.Endpoints(), ","))
	command.Stdout, command.Stderr = log, os.Stderr
	Must(command.StdinPipe())
	child := Must(fault.Start(command))
	t.Cleanup(func() { Check(t, child.Kill()) })
	log.await(t, "ready")
	return child, log
}

func TestAKilledAgentVanishes(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir := open(t, configFor(c))
	child, _ := startChild(t, c)
	w := watch(t, dir)
	w.want("+child")
	Check(t, child.Kill())
	w.want("-child")
	awaitListed(t, dir)
}

func TestARestartedAgentTakesItsNameBack(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir := open(t, configFor(c))
	caller := join(t, dir, "caller")
	child, _ := startChild(t, c)
	w := watch(t, dir)
	w.want("+caller", "+child")

	Check(t, child.Kill())
	var peer *ferry.Peer
	waiting := Begin(func() (err error) { peer, err = caller.Connect(Context(t), "child"); return err })
	successor := join(t, dir, "child")
	Check(t, Await(t, waiting, "the connection"))
	wantTransfer(t, caller, peer, successor)
	w.want("-child", "+child")
}

func TestAnAgentThatWasFrozenWaitsForItsName(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir := open(t, configFor(c))
	child, log := startChild(t, c)
	address := Must(dir.Agents(Context(t)))[0].Addresses[0]

	Check(t, child.Freeze())
	successor := join(t, dir, "child")
	w := watch(t, dir)
	w.want("+child")
	Check(t, child.Thaw())
	log.await(t, `level=ERROR msg="another instance has taken the name`)
	WantPending(t, w.changes, "a change")

	Check(t, successor.Close())
	w.want("-child", "+child")
	Eventually(t, "the first instance to be listed", func() bool {
		agents := Must(dir.Agents(Context(t)))
		return len(agents) == 1 && agents[0].Addresses[0] == address
	})
}
