package main

// #include "exports.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/grpclog"

	"github.com/ferry-xfer/ferry/internal/settings"
)

// maxLine is PIPE_BUF, the most that a pipe takes whole or not at all.
const maxLine = 4096

// A processLog takes the lines of every agent. It does not use [os.Stderr], since Go ends the process if that is a
// broken pipe.
type processLog struct {
	mu         sync.Mutex
	descriptor int
	level      string // the default of FERRY_LOG_LEVEL
	dropped    int
}

var sharedLog = &processLog{descriptor: unix.Stderr}

// Go's HTTP client and gRPC have logs of their own, which would go to [os.Stderr].
func init() {
	logger := slog.New(slog.NewTextHandler(sharedLog, &slog.HandlerOptions{Level: slog.LevelWarn}))
	slog.SetDefault(logger)
	slog.SetLogLoggerLevel(slog.LevelWarn)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(logger.Handler(), slog.LevelError).Writer()))
}

// Write takes one line. If that is refused it is counted, and never an error.
func (l *processLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dropped > 0 && l.put(fmt.Sprintf(`level=WARN msg="the log had no room" dropped=%d`, l.dropped)) {
		l.dropped = 0
	}
	if !l.put(reworder.Replace(strings.TrimSuffix(string(line), "\n"))) {
		l.dropped++
	}
	return len(line), nil
}

func (l *processLog) put(line string) bool {
	whole := []byte(line[:min(len(line), maxLine-1)] + "\n")
	for {
		if _, err := unix.Write(l.descriptor, whole); !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// getenv is [os.Getenv], with the default that ferry_log_to has given.
func getenv(name string) string {
	value := os.Getenv(name)
	if name != settings.LogLevel || strings.TrimSpace(value) != "" {
		return value
	}
	sharedLog.mu.Lock()
	defer sharedLog.mu.Unlock()
	return sharedLog.level
}

//export ferry_log_to
func ferry_log_to(descriptor C.int32_t, level *C.const_char) C.ferry_status {
	return call(func() error {
		given := map[string]string{settings.LogLevel: text(level, "level")}
		if _, err := settings.Read(func(name string) string { return given[name] }); err != nil {
			refuse(errInvalid, "%w", err)
		}
		if _, err := unix.FcntlInt(uintptr(descriptor), unix.F_GETFL, 0); err != nil {
			refuse(errInvalid, "descriptor %d: %w", descriptor, err)
		}
		sharedLog.mu.Lock()
		defer sharedLog.mu.Unlock()
		sharedLog.descriptor, sharedLog.level = int(descriptor), given[settings.LogLevel]
		return nil
	})
}
