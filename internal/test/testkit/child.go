package testkit

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/race"
)

const childVariable = "FERRY_TEST_CHILD"

// PatternOf returns the -test.run pattern that matches only this test.
func PatternOf(t testing.TB) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
}

// RaceOptions returns GORACE for a child's environment: this process's own, without the second's sleep at exit.
func RaceOptions(more ...string) string {
	return "GORACE=" + strings.Join(append([]string{os.Getenv("GORACE"), "atexit_sleep_ms=0"}, more...), " ")
}

// InChild is for a test that changes its process for good. It has run start the same test in a child, takes
// on its result and returns false. In that child it returns true. A benchmark runs once there.
func InChild(t testing.TB, run func(*exec.Cmd) error) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	command, output := again(t, "2m", childVariable+"=1")
	err := run(command)
	if b, ok := t.(*testing.B); ok && err == nil && repeatMetrics(b, output.String()) {
		return false
	}
	t.Log(output.String())
	if err == nil && strings.Contains(output.String(), "--- SKIP") {
		t.SkipNow()
	}
	Check(t, err)
	return false
}

// repeatMetrics makes the figures and logs in a child's output the benchmark's own, and reports whether there were figures.
func repeatMetrics(b *testing.B, output string) bool {
	b.ReportMetric(0, "ns/op") // the child's, if it has one, replaces this
	figures := regexp.MustCompile(`\t *([0-9.]+) (\S+)`).FindAllStringSubmatch(output, -1)
	for _, figure := range figures {
		b.ReportMetric(Must(strconv.ParseFloat(figure[1], 64)), figure[2])
	}
	for _, logged := range regexp.MustCompile(`\w+_test\.go:.*`).FindAllString(output, -1) {
		b.Log(logged)
	}
	return len(figures) > 0
}

// Aside is t.Parallel for a test that mostly waits, but needs its process to itself, as a check for leaks does. Like
// InChild it returns false, once a child has run the test beside those that follow. It returns true in that child,
// when tests are chosen or measured, and under the race detector, which leaves no processor idle.
func Aside(t *testing.T) bool {
	given := func(name string) bool { return flag.Lookup(name).Value.String() != "" }
	if given("test.run") || given("test.skip") || given("test.cpuprofile") || testing.CoverMode() != "" || race.Enabled {
		return true
	}
	command, output := again(t, "5m")
	Check(t, command.Start())
	t.Parallel()
	err := command.Wait()
	t.Log(output.String())
	if err == nil && strings.Contains(output.String(), "--- SKIP: "+t.Name()+" (") {
		t.SkipNow()
	}
	Check(t, err)
	return false
}

// again returns a command that runs only this test or benchmark.
func again(t testing.TB, timeout string, env ...string) (*exec.Cmd, *bytes.Buffer) {
	output := new(bytes.Buffer)
	choice := []string{"-test.run", PatternOf(t)}
	if _, ok := t.(*testing.B); ok {
		choice = []string{"-test.run", "^$", "-test.bench", PatternOf(t), "-test.benchtime", "1x", fmt.Sprint("-test.short=", testing.Short())}
	}
	command := exec.CommandContext(t.Context(), Must(os.Executable()), append(choice, "-test.v", "-test.timeout", timeout)...)
	command.Env = append(append(os.Environ(), RaceOptions()), env...)
	command.Stdout, command.Stderr = output, output
	return command, output
}
