package apitest

import (
	"bufio"
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)`)
	// GitHub drops these from a heading to make its anchor.
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	docsPath    = regexp.MustCompile(`\bdocs/[\w/-]+\.(md|svg)\b(#[\w-]+)?`)
)

func read(name string) string { return string(Must(os.ReadFile(filepath.Join(root, name)))) }

// filesOfModule leaves out hidden directories, such as .git and virtual environments, but not .ci.
func filesOfModule(t *testing.T) (names []string) {
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && name != ".ci" && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.Type().IsRegular():
			names = append(names, name)
		}
		return nil
	}))
	return names
}

func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

// checkTarget checks a path from the module's root, and its anchor if it has one.
func checkTarget(t *testing.T, from, target string) {
	t.Helper()
	name, anchor, _ := strings.Cut(target, "#")
	if _, err := os.Stat(filepath.Join(root, name)); err != nil {
		t.Errorf("%s refers to %s, which does not exist", from, name)
	} else if anchor != "" && !slices.Contains(anchorsOf(read(name)), anchor) {
		t.Errorf("%s refers to %s, and that page has no such heading", from, target)
	}
}

func TestLinksResolve(t *testing.T) {
	links := 0
	for _, name := range filesOfModule(t) {
		if path.Ext(name) != ".md" {
			continue
		}
		prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(read(name), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			links++
			if target := match[1]; strings.HasPrefix(target, "#") {
				checkTarget(t, name, name+target)
			} else if !strings.Contains(target, "://") {
				checkTarget(t, name, path.Join(path.Dir(name), target))
			}
		}
	}
	if links == 0 {
		t.Fatal("no link was found")
	}
}

func TestSourcesNamePagesThatExist(t *testing.T) {
	paths := 0
	for _, name := range filesOfModule(t) {
		if !slices.Contains([]string{".go", ".py", ".c", ".h", ".toml", ".ini"}, path.Ext(name)) && path.Dir(name) != ".ci" {
			continue
		}
		if source := read(name); strings.Contains(source, "docs/") { // far quicker than the pattern
			for _, target := range docsPath.FindAllString(source, -1) {
				paths++
				checkTarget(t, name, target)
			}
		}
	}
	if paths == 0 {
		t.Fatal("no path was found")
	}
}

// The tutorial's Python is run by python/ferry/tests/test_tutorial.py.
func TestTheTutorialRuns(t *testing.T) {
	listings := map[string]string{}
	for _, match := range fencedCode.FindAllStringSubmatch(read("docs/tutorial.md"), -1) {
		listings[match[1]] += match[2]
	}
	dir := t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "tutorial")
	Check(t, os.WriteFile(source, []byte(listings["go"]), 0o600))
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s", "-o", program, source).CombinedOutput(); err != nil {
		t.Fatalf("the tutorial does not compile: %v\n%s", err, output)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	prefill := exec.CommandContext(ctx, program)
	prefill.Stderr = os.Stderr
	printed := bufio.NewReader(Must(prefill.StdoutPipe()))
	defer func() {
		cancel()
		_ = prefill.Wait() // in case the test ends early
	}()
	Check(t, prefill.Start())
	ticket, err := printed.ReadString('\n')
	Check(t, err)

	want := listings["text"]
	if runtime.GOOS != "linux" {
		want = strings.Replace(want, "path: shm", "path: tcp", 1)
	}
	if output, err := exec.CommandContext(ctx, program, strings.TrimSpace(ticket)).CombinedOutput(); err != nil || string(output) != want {
		t.Fatalf("decode ended with error %v, and printed:\n%s", err, output)
	}
	if rest := string(Must(io.ReadAll(printed))); rest != "decode has read req-17\n" {
		t.Errorf("prefill printed %q", rest)
	}
	Check(t, prefill.Wait())
}
