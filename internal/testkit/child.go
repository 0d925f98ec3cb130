package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const childVariable = "FERRY_TEST_CHILD"

// PatternOf returns the -test.run pattern that matches only this test.
func PatternOf(t testing.TB) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
}

// InChild is for a test that changes its process for good. It has run start the same test in a child, takes
// on its result and returns false. In that child it returns true.
func InChild(t *testing.T, run func(*exec.Cmd) error) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	var output bytes.Buffer
	command := exec.CommandContext(t.Context(), Must(os.Executable()), "-test.run", PatternOf(t), "-test.v", "-test.timeout", "2m")
	command.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	command.Stdout, command.Stderr = &output, &output
	err := run(command)
	if t.Log(output.String()); err == nil && strings.Contains(output.String(), "--- SKIP") {
		t.SkipNow()
	}
	Check(t, err)
	return false
}
