// Package abitest checks the Go mirrors of C structs and constants, by compiling against the real headers.
package abitest

import (
	"fmt"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Claims are assertions about some headers.
type Claims struct{ source strings.Builder }

// Equal claims that a constant C expression has a value.
func (c *Claims) Equal(expression string, value any) {
	fmt.Fprintf(&c.source, "_Static_assert((%s) == %#x, %q);\n", expression, value, fmt.Sprintf("%s is not %d", expression, value))
}

// Struct claims that the mirror has the size of a C type, and its fields too: see Prefix.
func (c *Claims) Struct(cType string, mirror any) {
	c.Equal("sizeof("+cType+")", reflect.TypeOf(mirror).Size())
	c.Prefix(cType, mirror)
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// Prefix claims that each field of the mirror, but the blank ones, has the offset and the size of its
// namesake in snake case. A tag such as `c:"wr.rdma.rkey"` gives another name.
func (c *Claims) Prefix(cType string, mirror any) {
	for field := range reflect.TypeOf(mirror).Fields() {
		name, tagged := field.Tag.Lookup("c")
		if !tagged {
			name = strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2"))
		}
		if name != "_" {
			c.Equal(fmt.Sprintf("offsetof(%s, %s)", cType, name), field.Offset)
			c.Equal(fmt.Sprintf("sizeof(((%s *)0)->%s)", cType, name), field.Type.Size())
		}
	}
}

// Check fails the test for each claim that is false. It skips if there is no compiler, or no such header.
func (c *Claims) Check(t *testing.T, headers []string, flags ...string) {
	t.Helper()
	includes := "#include <stddef.h>\n#include <" + strings.Join(headers, ">\n#include <") + ">\n"
	if err := compile(t, includes, flags); err != nil {
		testkit.Lacks(t, "C compiler with "+headers[0], err)
	}
	if err := compile(t, includes+c.source.String(), flags); err != nil {
		t.Fatal(err)
	}
}

func compile(t *testing.T, source string, flags []string) error {
	cc := exec.CommandContext(t.Context(), "cc", append(flags, "-fsyntax-only", "-x", "c", "-")...)
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}
