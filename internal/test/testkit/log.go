package testkit

import (
	"bytes"
	"log/slog"
	"sync/atomic"
)

// CountLogged returns a logger, and how often it has logged the text.
func CountLogged(text string) (*slog.Logger, *atomic.Int32) {
	c := &logCounter{text: []byte(text)}
	return slog.New(slog.NewTextHandler(c, nil)), &c.count
}

type logCounter struct {
	text  []byte
	count atomic.Int32
}

func (c *logCounter) Write(line []byte) (int, error) {
	c.count.Add(int32(bytes.Count(line, c.text)))
	return len(line), nil
}
