package main

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestAServerIsFoundByName(t *testing.T) {
	t.Parallel()
	endpoints := "FERRY_ETCD_ENDPOINTS=" + strings.Join(etcdtest.Start(t, 1).Endpoints(), ",")
	sh := terminal{t, treetest.Write(t, treetest.Files{"served/f": "f"}), []string{endpoints}}
	private := terminal{t, sh.dir, []string{endpoints, "FERRY_SECRET=shared, and long enough"}}
	elsewhere := terminal{t, sh.dir, []string{endpoints, "FERRY_ETCD_PREFIX=/elsewhere"}}
	sh.serve("--name", "models", "served")
	if url := private.serve("--name", "private", "served"); url != "ferry://private/" {
		t.Fatalf("the server printed %s", url)
	}

	// It waits in etcd while the other clients come and go, so their names must differ.
	var waited string
	waiting := Begin(func() error {
		output, err := elsewhere.command("/bin/sh", "-c", `"$FERRY" ls ferry://models/ 2>&1`).Output()
		waited = string(output)
		return err
	})
	elsewhere.serve("--name", "other", "served")
	wantText(t, elsewhere.succeeds("ls", "ferry://other"), " f\n")

	sh.succeeds("cp", "-r", "ferry://models/", "copy")
	treetest.Want(t, treetest.Read(t, sh.dir+"/copy"), treetest.Files{"f": "f"})
	wantText(t, private.succeeds("ls", "ferry://private/"), " f\n")
	sh.fails("FERRY_SECRET is not set", "ls", "ferry://private/")
	sh.fails("exists", "serve", "--name", "models", "served")
	wantText(t, sh.succeeds("doctor", "models"), "connected to it by name", `"models" over `)
	wantText(t, sh.succeeds("run", "-n", "2", "sh", "-c",
		`FERRY_ROOT=job FERRY_LISTEN=127.0.0.1:7400 exec "$FERRY" bench barrier --num_iter 1 --warmup_iter 0`), "[0] ")

	WantError(t, Await(t, waiting, "ls to give up"), nil, "exit status 1")
	wantText(t, waited, `no agent named "models"`)
}

func TestEtcdMayWantTLSAndALogin(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.StartTLS(t, 1)
	cluster.RequireLogin("worker", "hunter2", "/team")
	certificate, key := cluster.TLSFiles()
	sh := terminal{t, t.TempDir(), []string{
		"FERRY_ETCD_ENDPOINTS=" + cluster.Endpoints()[0] + ",", "FERRY_ETCD_PREFIX=/team", "FERRY_ETCD_USER=worker", "FERRY_ETCD_PASSWORD=hunter2\r",
		"FERRY_ETCD_CA_FILE=" + certificate, "FERRY_ETCD_CERT_FILE=" + certificate, "FERRY_ETCD_KEY_FILE=" + key,
	}}
	wantText(t, sh.succeeds("doctor"), "connected to it by name")
	sh.env = append(sh.env, "FERRY_ETCD_PASSWORD=hunter3")
	if all := sh.fails("FERRY_ETCD_PASSWORD", "ls", "ferry://a/"); strings.Contains(all, "hunter") {
		t.Fatalf("%q shows the password", all)
	}
}

func TestANameNeedsEtcd(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: t.TempDir()}
	sh.fails("FERRY_ETCD_ENDPOINTS is not set", "serve", "--name", "models", ".")
	sh.fails("FERRY_ETCD_ENDPOINTS is not set", "cp", "ferry://models/f", ".")
	for _, name := range []string{"", "a/b", "a@b", "a:1", " a", strings.Repeat("a", 64)} {
		sh.fails("--name: a name", "serve", "--name", name, ".")
	}
}

func TestAnUnreachableEtcdIsNamed(t *testing.T) {
	if !Aside(t) {
		return
	}
	t.Parallel()
	setting := "FERRY_ETCD_ENDPOINTS=" + SilentAddress(t)
	sh := terminal{t, t.TempDir(), []string{setting}}
	const all = `for line in "serve --name a ." "ls ferry://a/" doctor; do ("$FERRY" $line; echo "status $?") 2>&1 & done; wait`
	if output := sh.output(sh.command("/bin/sh", "-c", all)); strings.Count(output, setting) != 3 || strings.Count(output, "status 1") != 3 {
		t.Fatalf("got %s", output)
	}
}
