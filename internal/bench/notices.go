package bench

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Notices tells the user whatever is not a result.
type Notices struct {
	out            io.Writer
	lastFallback   string
	toldEncryption bool
	screenWidth    int // zero unless out is a terminal
	showsStatus    bool
}

// NewNotices returns one that writes to out.
func NewNotices(out io.Writer) *Notices {
	n := &Notices{out: out}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			n.screenWidth = cmp.Or(width, 80)
		}
	}
	return n
}

// Notice takes a line of its own.
func (n *Notices) Notice(format string, args ...any) {
	n.Status("")
	fmt.Fprintf(n.out, format+"\n", args...)
}

// Status shows a line in place of the last, on a terminal only. Clear it with "" before printing a row.
func (n *Notices) Status(line string) {
	if n.screenWidth > 0 && (n.showsStatus || line != "") {
		const eraseLine = "\r\x1b[K"
		fmt.Fprintf(n.out, "%s%.*s", eraseLine, n.screenWidth-1, line)
		n.showsStatus = line != ""
	}
}

// Encryption tells once whether TCP is encrypted, if that is among the paths.
func (n *Notices) Encryption(paths string, encrypted bool) {
	if n.toldEncryption || !strings.Contains(paths, "tcp") {
		return
	}
	n.toldEncryption = true
	if encrypted {
		n.Notice("TCP is encrypted. On a trusted network, FERRY_ENCRYPTION=off is faster")
	} else {
		n.Notice("TCP is not encrypted")
	}
}

// Fallback tells each new reason once.
func (n *Notices) Fallback(reason string) {
	if reason != "" && reason != n.lastFallback {
		n.lastFallback = reason
		n.Notice("Not on the preferred path: %s", strings.ReplaceAll(reason, "\n", "; "))
	}
}
