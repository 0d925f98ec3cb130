// Unguard removes each of Ferry's guards in turn, and checks that a test then fails. It changes no file:
// the edits go to the compiler as an overlay. Run it from the module's root:
//
//	go run ./internal/cmd/unguard [WORDS]
//
// With WORDS it tries only the guards whose descriptions hold them.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// A guard is a piece of code that a guarantee rests on, and the test that needs it.
type guard struct {
	guarantee   int
	description string
	pkg, test   string
	// In file, old is replaced by new.
	file, old, new string
}

// timeout ends a test that hangs without its guard. The same test must pass within it with the guard.
const timeout = "20s"

// editedFile is the name of a guard's file without the guard.
const editedFile = "edited.go"

// symptom finds the first sign of a test's failure.
var symptom = regexp.MustCompile(`(?m)^(panic: .*|fatal error: .*|unexpected fault.*|\s*--- FAIL: .*|leaked .*)`)

func main() {
	words, tried, missed := strings.Join(os.Args[1:], " "), 0, 0
	for _, g := range guards {
		if !strings.Contains(g.description, words) {
			continue
		}
		tried++
		result, err := g.try()
		if err != nil {
			missed, result = missed+1, "NOT SHOWN: "+err.Error()
		}
		fmt.Printf("%d  %-52s %s\n", g.guarantee, g.description, result)
	}
	fmt.Printf("%d of %d guards are held by a test\n", tried-missed, tried)
	if missed > 0 || tried == 0 {
		os.Exit(1)
	}
}

// try returns how the test fails without the guard.
func (g guard) try() (string, error) {
	if output, err := g.runTest(); err != nil || !strings.Contains(output, "--- PASS") {
		return "", fmt.Errorf("the test does not pass as it is:\n%s", output)
	}
	dir, err := os.MkdirTemp("", "unguard")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	overlay, err := g.writeOverlay(".", dir)
	if err != nil {
		return "", err
	}
	switch output, err := g.runTest("-overlay", overlay); {
	case err == nil:
		return "", errors.New("the test passes without the guard")
	case !symptom.MatchString(output):
		return "", fmt.Errorf("the test did not run:\n%s", output)
	default:
		return strings.TrimSpace(symptom.FindString(output)), nil
	}
}

func (g guard) runTest(flags ...string) (string, error) {
	arguments := append([]string{"test", "-v", "-vet=off", "-count=1", "-timeout", timeout, "-run", g.test}, flags...)
	output, err := exec.Command("go", append(arguments, g.pkg)...).CombinedOutput()
	return string(output), err
}

// writeOverlay returns the path of a file in dir that has the go command build module without the guard.
func (g guard) writeOverlay(module, dir string) (string, error) {
	original, edited, overlay := filepath.Join(module, g.file), filepath.Join(dir, editedFile), filepath.Join(dir, "overlay.json")
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), g.old); n != 1 {
		return "", fmt.Errorf("%s holds %q %d times", g.file, g.old, n)
	}
	text, err := json.Marshal(map[string]any{"Replace": map[string]string{original: edited}})
	return overlay, errors.Join(err,
		os.WriteFile(edited, []byte(strings.Replace(string(source), g.old, g.new, 1)), 0o600), os.WriteFile(overlay, text, 0o600))
}
