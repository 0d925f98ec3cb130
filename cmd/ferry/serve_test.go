package main

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestThePrintedCommandCanBePasted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ listen, dir, copy string }{{"127.0.0.1:0", "models", "models"}, {"[::1]:0", "it's $(odd)", "files"}} {
		t.Run(c.listen, func(t *testing.T) {
			probe, err := net.Listen("tcp", c.listen)
			if err != nil {
				Lacks(t, "such address", err)
			}
			probe.Close()
			server := terminal{T: t, dir: treetest.Write(t, treetest.Files{c.dir + "/f": "f"})}
			line := server.start(server.ferry("serve", "--listen", c.listen, c.dir))

			bin := t.TempDir()
			Check(t, os.Symlink(Must(os.Executable()), bin+"/ferry"))
			client := terminal{t, t.TempDir(), []string{"PATH=" + bin}}
			wantText(t, client.output(client.command("/bin/sh", "-c", line+";"+line)), "skipped 1")
			treetest.Want(t, treetest.Read(t, client.dir), treetest.Files{c.copy + "/f": "f"})
			if quoted := strings.Contains(line, "'"); quoted != strings.Contains(line, "[") {
				t.Fatalf("some shells would take %q for a pattern", line)
			}
		})
	}
}

func TestAServerWithASecretPrintsNoCredential(t *testing.T) {
	t.Parallel()
	sh := terminal{t, treetest.Write(t, treetest.Files{"f": "f"}), []string{"FERRY_SECRET=the secret that both sides have"}}
	url := sh.serve(".")
	if !regexp.MustCompile(`^ferry://127\.0\.0\.1:\d+/$`).MatchString(url) {
		t.Fatalf("the server printed %s", url)
	}
	wantText(t, sh.succeeds("ls", url), " f\n")
	sh.env = []string{"FERRY_SECRET=a secret that only this side has"}
	sh.fails("denied", "ls", url)
	sh.env = nil
	sh.fails("FERRY_SECRET is not set", "ls", url)
}
