package main

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestABenchmarkBetweenHostsNeedsASecretAndIsEncrypted(t *testing.T) {
	t.Parallel()
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	args := strings.Fields("bench --runtime_type ASIO --asio_address 10.1.0.1 --op_type READ" + oneRow)
	with := func(env ...string) terminal { return terminal{T: t, env: env} }

	leader := startRankProcesses(t, with().ferry(args...))[0]
	outsider := network.Far(with().ferry(args...))
	WantError(t, outsider.Run(), nil, "exit status 1")
	wantText(t, fmt.Sprint(outsider.Stderr), "set FERRY_SECRET")
	Check(t, with().ferry(args...).Run())
	wantText(t, leader.end(t, 0), `"path":"shm","encrypted":false`)

	for encryption, want := range map[string]string{"": "true", "off": "false"} {
		sh := with("FERRY_SECRET=known to both of them", "FERRY_ENCRYPTION="+encryption)
		processes := startRankProcesses(t, sh.ferry(args...), network.Far(sh.ferry(args...)))
		wantText(t, processes[0].end(t, 0), `"path":"tcp","encrypted":`+want, "TCP is ", `"target_bytes":8192,`, `"verified":true`)
		processes[1].end(t, 0)
	}
}

func TestATerminalShowsProgressAndKeepsNoTraceOfIt(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: benchDir(t), env: []string{"TERM=xterm"}}
	shown, err := onScreen(t, unix.Winsize{Row: 24, Col: 80}, sh.ferry(strings.Fields("bench --backend POSIX --max_block_size 8K --num_iter 2")...))
	Check(t, err)
	wantText(t, shown, "Row 1 of 2, 1 block of 4.0 KiB: warming up\r\x1b[K", "Row 2 of 2, 1 block of 8.0 KiB: round 2\r\x1b[K8192 ")
}
