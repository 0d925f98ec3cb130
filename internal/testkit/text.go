package testkit

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// WantPlainText checks that an error is one line, and holds nothing that a terminal would obey.
func WantPlainText(t testing.TB, err error) {
	t.Helper()
	if text := err.Error(); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		t.Fatalf("error %q is not plain text", text)
	}
}
