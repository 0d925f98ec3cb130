//go:build cgo

package main

import (
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/azure"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

// onlyInGo are the starts of texts that need what this library does not offer, such as TLS or a store of one's own.
var onlyInGo = []string{
	"Config.Directory holds", "Config.TLS has", "Config.Transports holds", "the store is nil", "open file: the *os.File",
	"Config.Encryption is", "Config.StallTimeout is",
	"Config.Agent.Listen is", "Config.Unregistered is", "%s is %s, and names a transport",
	"buffer %d is nil", "its capabilities ", "its Parts(",
}

// A linkedSource is what the test needs of the packages of this module that the library links.
type linkedSource struct {
	sentences []string // the string literals that have a space
	goNames   []string // the exported names in the public packages
}

func readLinkedSource(t *testing.T) (source linkedSource) {
	const format = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}` +
		`{{range .CgoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	listing := Must(exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", format).Output())
	for line := range strings.Lines(string(listing)) {
		pkg, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		if path == "" || strings.HasSuffix(path, "/libferry/wording.go") {
			continue
		}
		public := !strings.Contains(pkg, "/internal/") && !strings.Contains(pkg, "/cmd/")
		ast.Inspect(Must(parser.ParseFile(token.NewFileSet(), path, nil, 0)), func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.BasicLit:
				if node.Kind == token.STRING && strings.Contains(node.Value, " ") {
					source.sentences = append(source.sentences, Must(strconv.Unquote(node.Value)))
				}
			case *ast.Ident:
				if public && node.IsExported() {
					source.goNames = append(source.goNames, node.Name)
				}
			}
			return true
		})
	}
	return source
}

// goWordIn returns the first word of a text that only a Go program would know, or "".
func (s linkedSource) goWordIn(text string) string {
	pattern := regexp.MustCompile(`\w\.[A-Z][a-z]\w*|\b(Config|\w*Options)\.\w+|\bErr[A-Z]\w+|%T|%#v|\b(nil|ctx|goroutine|TTL)\b|context (deadline|cancel)`)
	if word := pattern.FindString(text); word != "" {
		return word
	}
	for _, word := range regexp.MustCompile(`[a-z,] ([A-Z][a-z]\w+)`).FindAllStringSubmatch(text, -1) {
		if slices.Contains(s.goNames, word[1]) {
			return word[1]
		}
	}
	return ""
}

func TestNoMessageNamesAPartOfTheGoAPI(t *testing.T) {
	source := readLinkedSource(t)
	for _, text := range []string{"set Config.Secret", "it is ErrClosed", "regions from Alloc", "context canceled", "a *file.File"} {
		if source.goWordIn(text) == "" {
			t.Errorf("the check passes %q", text)
		}
	}

	sentences := []string{Cancelled().Err().Error(), context.DeadlineExceeded.Error()}
	for _, text := range source.sentences {
		if text == "attach a %T" {
			for _, store := range []ferry.Store{new(file.File), new(s3.Object), new(azure.Blob), new(cuda.Memory)} {
				sentences = append(sentences, fmt.Sprintf(text, store))
			}
		} else if !slices.ContainsFunc(onlyInGo, func(start string) bool { return strings.HasPrefix(text, start) }) {
			sentences = append(sentences, text)
		}
	}
	for _, text := range sentences {
		if word := source.goWordIn(reworder.Replace(text)); word != "" {
			t.Errorf("%q has %q: reword it, or add it to rewordings", text, word)
		}
	}
	for pair := range slices.Chunk(rewordings, 2) {
		if !slices.ContainsFunc(sentences, func(text string) bool { return strings.Contains(text, pair[0]) }) {
			t.Errorf("no message has %q any more", pair[0])
		}
	}
}
