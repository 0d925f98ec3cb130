package launch

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestLinesStayWhole(t *testing.T) {
	job := script(2, `for i in $(seq 200); do printf "from "; printf "$FERRY_RANK\n"; done; printf open >&2`)
	var stderr strings.Builder
	job.Label, job.Stderr = true, &stderr
	wantLines(t, outputOf(t, job), append(slices.Repeat([]string{"[0] from 0\n"}, 200), slices.Repeat([]string{"[1] from 1\n"}, 200)...)...)
	wantLines(t, stderr.String(), "[0] open\n", "[1] open\n")
}

func TestOneDestinationKeepsBothStreamsInOrder(t *testing.T) {
	var both strings.Builder
	job := script(1, `echo 1; echo 2 >&2; printf 3`)
	job.Stdout, job.Stderr = &both, &both
	Check(t, job.Run(Context(t)))
	WantBytes(t, []byte(both.String()), []byte("1\n2\n3"))
}

func TestLongLinesAreNotLostOrMixed(t *testing.T) {
	const text, size = `head -c 300000 /dev/zero | tr '\0' $FERRY_RANK`, 300000
	WantBytes(t, []byte(outputOf(t, script(1, text))), Filled('0', size))

	job := script(3, text)
	job.Label = true
	printed := make(map[string]string)
	for line := range strings.Lines(outputOf(t, job)) {
		rank, piece, _ := strings.Cut(line[1:len(line)-1], "] ")
		printed[rank] += piece
	}
	for _, rank := range []string{"0", "1", "2"} {
		WantBytes(t, []byte(printed[rank]), Filled(rank[0], size))
	}
}

func TestOutputThatCannotBeWrittenStopsTheJob(t *testing.T) {
	job := Job{Size: 2, Program: "yes"}
	_, writeEnd := pipe(t)
	Check(t, writeEnd.Close())
	job.Stdout = writeEnd
	WantError(t, job.Run(Context(t)), os.ErrClosed, "output")
}

func TestDrainingNeitherLosesNorWaits(t *testing.T) {
	var all relays
	var delivered []byte
	busy, proceed := make(chan struct{}, 3), make(chan struct{})
	writeEnd := Must(all.add(func(text []byte) {
		busy <- struct{}{}
		<-proceed
		delivered = append(delivered, text...)
	}))
	// The daemon keeps the pipe open.
	daemon := os.NewFile(uintptr(Must(unix.Dup(int(writeEnd.(*os.File).Fd())))), "daemon")
	defer daemon.Close() //nolint:errcheck // a pipe
	Must(io.WriteString(daemon, "first\n"))
	Await(t, busy, "the first line")
	Must(io.WriteString(daemon, "second\nopen"))

	drained := Begin(func() error { all.drain(); return nil })
	WantPending(t, drained, "the drain")
	close(proceed)
	Check(t, Await(t, drained, "the drain"))
	WantBytes(t, delivered, []byte("first\nsecond\nopen"))
}
