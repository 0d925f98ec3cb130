// Package testkit holds the assertions and helpers that Ferry's tests share. It is made to be dot-imported.
package testkit

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// Must returns the value, or panics with the error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrOf drops a call's value.
func ErrOf[T any](_ T, err error) error { return err }

// WantError checks an error's kind, if that is not nil, and that it names its cause.
func WantError(t testing.TB, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) {
		t.Fatalf("got error %v, want kind %q", err, kind)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("error %q does not mention %q", err, phrase)
		}
	}
}

// WantBytes checks that two slices are equal.
func WantBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes and want %d; they first differ at offset %d", len(got), len(want), at)
}

// WantPlainText checks that an error is one line, and holds nothing that a terminal would obey.
func WantPlainText(t testing.TB, err error) {
	t.Helper()
	if text := err.Error(); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		t.Fatalf("error %q is not plain text", text)
	}
}

// Lacks skips a test for want of something on this machine. In CI it fails the test instead.
func Lacks(t testing.TB, what string, cause error) {
	t.Helper()
	if os.Getenv("FERRY_TEST_NO_SKIP") != "" {
		t.Fatalf("this machine has no %s: %v", what, cause)
	}
	t.Skipf("this machine has no %s: %v", what, cause)
}
