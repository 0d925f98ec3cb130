package main

import (
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestServeExposesMetrics(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"f": strings.Repeat("f", 4321)})}
	url := urlIn(sh.start(sh.command("/bin/sh", "-c", `exec "$FERRY" serve --metrics 127.0.0.1:0 . 2>log`)))
	sh.succeeds("cp", "--transport", "tcp", url+"f", "copy")

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	response := Must(client.Get(regexp.MustCompile(`http://\S+`).FindString(string(Must(os.ReadFile(sh.dir + "/log"))))))
	page := string(Must(io.ReadAll(response.Body)))
	Check(t, response.Body.Close())
	if !regexp.MustCompile(`(?m)^ferry_\w*bytes_total\{.*"tcp".*\} 4321$`).MatchString(page) {
		t.Fatalf("the copy is not counted in:\n%s", page)
	}

	t.Run("lint", func(t *testing.T) {
		promtool := os.Getenv("FERRY_TEST_PROMTOOL")
		if promtool == "" {
			Lacks(t, "promtool", errors.New("run the test under .ci/promtool"))
		}
		sh := terminal{T: t}
		lint := sh.command(promtool, "check", "metrics")
		lint.Stdin = strings.NewReader(page)
		sh.output(lint)
	})
}

func TestServeDoesNotStartWithoutItsMetrics(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: t.TempDir()}
	for _, address := range []string{SilentAddress(t), "9400"} {
		if all := sh.fails("--metrics: ", "serve", "--metrics", address, "."); strings.Contains(all, "Serving") {
			t.Fatalf("got %q", all)
		}
	}
}
