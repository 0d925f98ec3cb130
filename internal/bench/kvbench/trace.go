package kvbench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"time"

	"github.com/ferry-xfer/ferry/internal/bench/textfile"
)

const (
	maxLineBytes = 4 << 20
	maxTraceSpan = 90 * 24 * time.Hour // at the lowest speed, it still fits in a time.Duration
)

// An arrival is one request.
type arrival struct {
	At     time.Duration // after the first
	Tokens int64
}

// A Trace has been checked from end to end. Its requests wait in an unlinked
// file, so it may be of any length and come from a pipe, and no JSON is parsed
// while timing.
type Trace struct {
	name           string
	spool          *os.File
	requests       int64
	longest, total int64 // in tokens
	last           time.Duration
}

// ReadTrace reads a file in Mooncake's format: a JSON object on each line, with timestamp, in
// milliseconds, and input_length.
func ReadTrace(ctx context.Context, path string) (*Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()                                          //nolint:errcheck // it was only read
	defer context.AfterFunc(ctx, func() { _ = file.Close() })() // ends the reading
	t := &Trace{name: path}
	t.spool, err = os.CreateTemp("", "ferry-trace-")
	if err != nil {
		return nil, fmt.Errorf("a trace needs a file in TMPDIR: %w", err)
	}
	if err := cmp.Or(os.Remove(t.spool.Name()), t.read(file)); err != nil {
		t.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Close frees the file.
func (t *Trace) Close() { _ = t.spool.Close() }

func (t *Trace) read(file io.Reader) error {
	lines, spool := bufio.NewScanner(textfile.Decode(file)), bufio.NewWriter(t.spool)
	lines.Buffer(nil, maxLineBytes)
	var first, latest float64
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		timestamp, tokens, err := parseRequest(line)
		if t.requests == 0 {
			first, latest = timestamp, timestamp
		}
		switch {
		case err != nil:
			return fmt.Errorf("line %d: %w", number, err)
		case timestamp < latest:
			return fmt.Errorf("line %d: timestamp %.15g follows %.15g; sort the trace by time", number, timestamp, latest)
		case timestamp-first > float64(maxTraceSpan.Milliseconds()):
			return fmt.Errorf("line %d: timestamp %.15g is over 90 days after the first; it must be in milliseconds", number, timestamp)
		}
		latest, t.last = timestamp, time.Duration((timestamp-first)*float64(time.Millisecond))
		t.requests, t.longest, t.total = t.requests+1, max(t.longest, tokens), t.total+tokens
		if err := binary.Write(spool, binary.NativeEndian, arrival{t.last, tokens}); err != nil {
			return err
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d: it is longer than %s", number, size(maxLineBytes))
	} else if err != nil {
		return err
	}
	if t.requests == 0 {
		return errors.New("it has no requests")
	}
	return spool.Flush()
}

func parseRequest(line []byte) (timestamp float64, tokens int64, err error) {
	var request struct {
		Timestamp *float64 `json:"timestamp"`
		Tokens    *float64 `json:"input_length"`
	}
	err = json.Unmarshal(line, &request)
	switch wrong, isWrong := errors.AsType[*json.UnmarshalTypeError](err); {
	case isWrong && wrong.Field != "":
		return 0, 0, fmt.Errorf("%s must be a number, not a JSON %s", wrong.Field, wrong.Value)
	case isWrong:
		return 0, 0, fmt.Errorf("it must be a JSON object, not a JSON %s", wrong.Value)
	case err != nil:
		return 0, 0, fmt.Errorf("it must be one whole JSON object: %w", err)
	case request.Timestamp == nil:
		return 0, 0, errors.New("it has no timestamp")
	case request.Tokens == nil:
		return 0, 0, errors.New("it has no input_length")
	case *request.Timestamp < 0:
		return 0, 0, fmt.Errorf("timestamp is %.15g, and must not be negative", *request.Timestamp)
	case *request.Tokens < 0 || *request.Tokens > maxTokens || *request.Tokens != math.Trunc(*request.Tokens):
		return 0, 0, fmt.Errorf("input_length is %.15g, and must be a whole number from 0 to %d", *request.Tokens, maxTokens)
	}
	return *request.Timestamp, int64(*request.Tokens), nil
}

// arrivals yields the requests, with their times divided by speed.
func (t *Trace) arrivals(speed float64) iter.Seq2[arrival, error] {
	return func(yield func(arrival, error) bool) {
		spool := bufio.NewReader(io.NewSectionReader(t.spool, 0, math.MaxInt64))
		for range t.requests {
			var next arrival
			err := binary.Read(spool, binary.NativeEndian, &next)
			next.At = time.Duration(float64(next.At) / speed)
			if !yield(next, err) {
				return
			}
		}
	}
}
