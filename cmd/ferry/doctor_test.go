package main

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestDoctorMeasuresAPeerAndDoesNotObeyIt(t *testing.T) {
	t.Parallel()
	agent := Must(ferry.NewAgent("odd\x1b[2J\n\u009b\u202e", ferry.Config{Secret: []byte("hunter2, and long enough")}))
	defer agent.Close()
	sh := terminal{t, t.TempDir(), []string{"FERRY_SECRET=hunter2, and long enough", "FERRY_LISTEN=" + agent.Addr(), "FERRY_LOG_LEVEL=debug"}}

	command := sh.command("/bin/sh", "-c", `"$FERRY" doctor "$0" 2>&1`, agent.Ticket()+"\r")
	text := sh.output(command)
	wantText(t, text, "is in use", " over ", "GB/s", "cache-hot")
	output := sh.succeeds("doctor", "--format", "json", "--transport", "tcp", agent.Addr())
	if all := text + output; notForTerminals.MatchString(all) || strings.Contains(all, "\u202e") || strings.Contains(all, "hunter2") {
		t.Fatalf("got %q", all)
	}

	var report struct{ Peer map[string]any }
	Check(t, json.Unmarshal([]byte(output), &report))
	if p := report.Peer; p["path"] != "tcp" || p["gbps"].(float64) <= 0 || p["latency_p50_us"].(float64) <= 0 {
		t.Fatalf("got %v", p)
	}
	wantText(t, strings.Join(regexp.MustCompile(`"\w+":`).FindAllString(output, -1), ""),
		`"ok":"checks":"name":"status":"detail":"remedy":`, `"peer":"name":"path":"encrypted":"fallback":"latency_p50_us":"gbps":"read_size":`)
}

func TestDoctorSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	gone := Must(ferry.NewAgent("gone", ferry.Config{}))
	Check(t, gone.Close())
	ticket := gone.Ticket()
	credential := ticket[strings.LastIndex(ticket, "/")+1:]
	sh := terminal{T: t, dir: t.TempDir()}
	for _, c := range [][]string{
		{"Remedy: The peer must be running", "doctor", ticket},
		{`"ok":false`, "doctor", "--format", "json", location.URL(ticket)},
		{"cut short", "doctor", ticket[:len(ticket)-1]},
		{"a peer is a ticket", "doctor", ticket[1:]},
		{"a peer is a ticket", "doctor", "A" + credential[1:] + gone.Addr()},
		{"unknown shorthand flag", "doctor", "-1" + credential[2:] + gone.Addr()},
		{"unknown flag", "doctor", "--1" + credential[3:]},
		{"bad flag syntax", "doctor", "---" + credential[3:]},
		{"FERRY_ETCD_ENDPOINTS", "ls", "ferry://" + credential[:63]},
		{"rdma           failed", "doctor", "--transport", "rdma"},
		{"--format", "doctor", "--format", ticket},
		{"--dir", "doctor", "--dir", ticket},
		{"unknown command", ticket},
	} {
		if all := sh.fails(c[0], c[1:]...); strings.Contains(all, credential[3:48]) {
			t.Errorf("%q shows the credential", all)
		}
	}
}

func TestDoctorReportsARankThatNeverComes(t *testing.T) {
	t.Parallel()
	sh := terminal{t, ShortTempDir(t), []string{"FERRY_RANK=0", "FERRY_SIZE=2"}}
	sh.fails("FERRY_ROOT", "doctor")
	sh.env = append(sh.env, "FERRY_ROOT="+sh.dir+"/root", "FERRY_SECRET=hunter2, and long enough")
	sh.fails("lost     the job: rank 1 never came", "doctor", "--timeout", "1ms", "--report", "a.html")
	wantText(t, string(Must(os.ReadFile(sh.dir+"/a.json"))), `"ok":false`, `"problem":"lost"`, `"doctor":{"ok":true`)
	wantText(t, sh.succeeds("doctor", "--local"), "tcp            ok")
}

func TestDoctorRefusesWrongFlagsForACluster(t *testing.T) {
	for flags, want := range map[string]string{
		"--local --rails eth0":    "--rails is for a cluster",
		"--duration 0":            "--duration is 0s",
		"--timeout -1s":           "--timeout is -1s",
		"--report a.json":         "must end in .html",
		"--report /absent/a.html": "cannot write",
	} {
		WantError(t, execute(t.Context(), rootCommand(), strings.Fields("doctor "+flags)), nil, want)
	}
}
