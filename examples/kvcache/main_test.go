package main

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestDecodeReadsWhatPrefillShares(t *testing.T) {
	terminal, printer := io.Pipe()
	go func() { printer.CloseWithError(prefill(t.Context(), "", printer)) }()
	printed := bufio.NewReader(terminal)
	ticket, err := printed.ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}

	var decoded strings.Builder
	const want = "block 3 holds tokens 00-15\nblock 800 holds tokens 16-31\nblock 64 holds tokens 32-47\n"
	if err := decode(t.Context(), ticket, &decoded); err != nil || !strings.HasPrefix(decoded.String(), want) {
		t.Fatalf("decode printed %q, with error %v", decoded.String(), err)
	}
	if rest, err := io.ReadAll(printed); err != nil || string(rest) != "decode has read req-17\n" {
		t.Fatalf("prefill printed %q, with error %v", rest, err)
	}
}
