package main

import (
	"io"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/settings"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestClientsNeedNeitherThePortNorEtcd(t *testing.T) {
	t.Parallel()
	taken := SilentAddress(t)
	sh := terminal{t, treetest.Write(t, treetest.Files{"f": "f"}), []string{"FERRY_LISTEN=" + taken, "FERRY_ETCD_ENDPOINTS=" + taken}}
	wantText(t, sh.fails("FERRY_LISTEN: ", "serve", "."), taken, "in use")
	sh.fails("--listen: ", "serve", "--listen", taken, ".")
	sh.succeeds("cp", "f", "local")
	sh.succeeds("cp", sh.serve("--listen", "127.0.0.1:0", ".")+"f", "fetched")
}

func TestServeAdvertises(t *testing.T) {
	t.Parallel()
	sh := terminal{t, t.TempDir(), []string{"FERRY_ADVERTISE= 127.0.0.2:7, 127.0.0.3:8,\r", "FERRY_LISTEN=overridden"}}
	wantText(t, sh.serve("--listen", "127.0.0.1:0", "."), "@127.0.0.2:7,127.0.0.3:8/")
}

func TestEveryCommandNamesAMalformedSetting(t *testing.T) {
	t.Parallel()
	sh := terminal{t, t.TempDir(), []string{"FERRY_LOG_LEVEL=loud"}}
	for _, line := range []string{"serve .", "cp a b", "ls .", "doctor", "bench barrier"} {
		sh.fails(`FERRY_LOG_LEVEL="loud"`, strings.Fields(line)...)
	}
	wantText(t, sh.succeeds("help", "settings"), settings.Help())
}

func TestRanksTakeOnlyTheHostToListenOn(t *testing.T) {
	env := Must(settings.Read(func(name string) string { return map[string]string{settings.Listen: "127.0.0.2:7400"}[name] }))
	for root, want := range map[string]string{"127.0.0.1:7": "127.0.0.2:0", "/run/root": ""} {
		rankConfig := group.Config{Root: root}
		applySettings(&rankConfig, env, io.Discard)
		if rankConfig.Agent.Listen != want {
			t.Errorf("with the root %s, a rank listens on %q", root, rankConfig.Agent.Listen)
		}
	}
}
