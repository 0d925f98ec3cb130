package main

// #include "exports.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/settings"
)

type agent struct {
	*ferry.Agent
	directory io.Closer // or nil
	inboxes   inboxes
}

func (*agent) typeName() string { return "agent" }

func (a *agent) Close() error {
	err := a.Agent.Close()
	a.inboxes.close()
	if a.directory != nil {
		err = errors.Join(err, a.directory.Close())
	}
	return err
}

//export ferry_agent_new
func ferry_agent_new(name *C.const_char, given *C.const_agent_options, out *C.ferry_agent) C.ferry_status {
	return call(func() error { return runSync(nonNull(out, "agent"), newAgentWork(name, given)) })
}

//export ferry_begin_agent_new
func ferry_begin_agent_new(name *C.const_char, given *C.const_agent_options, out *C.ferry_task) C.ferry_status {
	return call(func() error { return begin(nonNull(out, "task"), newAgentWork(name, given)) })
}

func newAgentWork(cName *C.const_char, given *C.const_agent_options) work {
	name, opts := text(cName, "name"), options(given)
	chosen := readSettings(array(opts.settings, opts.setting_count, "settings"))
	return func(ctx context.Context) (object, error) {
		return newAgent(ctx, name, chosen, time.Duration(opts.peer_timeout))
	}
}

func newAgent(ctx context.Context, name string, chosen *settings.Settings, peerTimeout time.Duration) (_ *agent, err error) {
	a, config := new(agent), chosen.Server(sharedLog)
	config.PeerTimeout = cmp.Or(peerTimeout, config.PeerTimeout)
	inTime := func() bool { return true }
	if chosen.Endpoints() != "" {
		directory, err := chosen.OpenDirectory(ctx)
		if err != nil {
			return nil, fmt.Errorf("ferry: %w", err)
		}
		a.directory, config.Directory = directory, directory
		inTime = context.AfterFunc(ctx, func() { _ = directory.Close() }) // which ends a wait for the name
	}
	a.Agent, err = ferry.NewAgent(name, config)
	if !inTime() {
		if err == nil {
			_ = a.Agent.Close()
		}
		err = fmt.Errorf("ferry: new agent %q: %w", name, ctx.Err())
	}
	if err != nil {
		if a.directory != nil {
			_ = a.directory.Close()
		}
		return nil, settings.Blame(err, settings.Listen)
	}
	a.inboxes = inboxesOf(a.Agent)
	return a, nil
}

// readSettings reads the environment, overridden by the assignments.
func readSettings(assignments []*C.char) *settings.Settings {
	chosen, _ := readVariables(assignments)
	return chosen
}

// readVariables is readSettings, and also returns how it looks a variable up.
func readVariables(assignments []*C.char) (*settings.Settings, func(name string) string) {
	assigned := make(map[string]string)
	for i, assignment := range assignments {
		name, value, ok := strings.Cut(text(assignment, "a setting"), "=")
		if !ok {
			refuse(errInvalid, "setting %d is not of the form NAME=value", i)
		}
		assigned[name] = value
	}
	refreshEnvironment()
	known := make(map[string]bool)
	variable := func(name string) string {
		known[name] = true
		if value, ok := assigned[name]; ok {
			return value
		}
		return getenv(name)
	}
	chosen, err := settings.Read(variable)
	if err != nil {
		refuse(errInvalid, "%w", err)
	}
	for name := range assigned {
		if !known[name] {
			refuse(errInvalid, "there is no setting %.64q", name)
		}
	}
	return chosen, variable
}

// refreshEnvironment is needed because Go keeps a copy from the start of the process, which setenv does not reach.
func refreshEnvironment() {
	now := make(map[string]string)
	for entry := C.environment(); entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(entry))) {
		name, value, _ := strings.Cut(C.GoString(*entry), "=")
		now[name] = value
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, still := now[name]; !still {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range now {
		if old, set := os.LookupEnv(name); !set || old != value {
			_ = os.Setenv(name, value)
		}
	}
}
