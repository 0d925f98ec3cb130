package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

// BenchmarkCp fetches from ferry serve and from rsync's daemon in turn, and reports the medians of the rounds.
// With -short, the large file has 64 MiB and not 4 GiB.
func BenchmarkCp(b *testing.B) {
	if _, err := exec.LookPath("rsync"); err != nil {
		Lacks(b, "rsync", err)
	}
	small := treetest.Files{}
	for i := range 10_000 {
		small[fmt.Sprintf("small/%d/%d", i/100, i)] = string(Noise(byte(i), 1000))
	}
	dir, chunks := treetest.Write(b, small), 64
	if testing.Short() {
		chunks = 1
	}
	large, chunk := Must(os.Create(filepath.Join(dir, "large"))), Noise(1, 64<<20)
	for range chunks {
		Must(large.Write(chunk))
	}
	Check(b, large.Close())
	syscall.Sync()

	ferry := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(b.Context(), Must(os.Executable()), args...)
		command.Env = append(os.Environ(), commandVariable+"=1")
		return command
	}
	server := ferry("serve", dir)
	printed := bufio.NewScanner(Must(server.StdoutPipe()))
	startUntilCleanup(b, server)
	printed.Scan()
	url, module := urlIn(printed.Text()), startRsync(b, dir)

	for _, name := range []string{"large/shm", "large/tcp", "small/shm", "small/tcp"} {
		b.Run(name, func(b *testing.B) {
			source, transport, _ := strings.Cut(name, "/")
			var ours, theirs, ratios, peaks []float64
			for b.Loop() {
				took, peak := timeFetch(b, filepath.Join(dir, source), ferry("cp", "-r", "--transport", transport, url+source, "."))
				baseline, _ := timeFetch(b, filepath.Join(dir, source), exec.CommandContext(b.Context(), "rsync", "-a", module+source, "."))
				ours, theirs, ratios, peaks = append(ours, took), append(theirs, baseline), append(ratios, baseline/took), append(peaks, peak)
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range map[string][]float64{"ferry-s": ours, "rsync-s": theirs, "x-rsync": ratios} {
				b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
			}
			b.ReportMetric(slices.Max(peaks), "cp-MB")
			b.ReportMetric(peakMegabytes(server.Process.Pid), "serve-MB")
		})
	}
}

// timeFetch runs a command in an empty directory, and checks what it has put there.
func timeFetch(b *testing.B, source string, command *exec.Cmd) (seconds, megabytes float64) {
	command.Dir = b.TempDir()
	start := time.Now()
	Check(b, command.Start())
	exited := Begin(command.Wait)
	// The kernel's own count would include this process, of which the child began as a copy.
	for ticks := time.Tick(20 * time.Millisecond); seconds == 0; {
		select {
		case <-ticks:
			megabytes = max(megabytes, peakMegabytes(command.Process.Pid))
		case err := <-exited:
			Check(b, err)
			seconds = time.Since(start).Seconds()
		}
	}
	Check(b, exec.Command("diff", "-rq", source, filepath.Join(command.Dir, filepath.Base(source))).Run())
	Check(b, os.RemoveAll(command.Dir))
	return seconds, megabytes
}

// peakMegabytes returns the most that a process has had resident, or zero if it has ended.
func peakMegabytes(pid int) (kibibytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes * 1024 / 1e6
}

// startRsync returns the URL at which a daemon on loopback offers dir.
func startRsync(b *testing.B, dir string) string {
	free := FreeAddress(b)
	address := free.String()
	config := filepath.Join(b.TempDir(), "rsyncd.conf")
	settings := "address = 127.0.0.1\nport = %d\nuse chroot = no\nreverse lookup = no\nlog file = /dev/null\n[m]\npath = %s\n"
	if os.Getuid() == 0 {
		settings += "uid = 0\n"
	}
	Check(b, os.WriteFile(config, fmt.Appendf(nil, settings, free.Port, dir), 0o600))
	startUntilCleanup(b, exec.CommandContext(b.Context(), "rsync", "--daemon", "--no-detach", "--config", config))
	module := "rsync://" + address + "/m/"
	Eventually(b, "rsync's daemon", func() bool { return exec.Command("rsync", module).Run() == nil })
	return module
}

func startUntilCleanup(b *testing.B, server *exec.Cmd) {
	Check(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() }) // its context has ended, which kills it
}
