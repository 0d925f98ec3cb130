package main

// #include "exports.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A member is one rank's end of a group.
type member struct {
	*group.Group
	inCollective atomic.Bool
}

func (*member) typeName() string { return "group" }

func (m *member) property(which C.int32_t) any {
	switch which {
	case C.FERRY_RANK:
		return int64(m.Rank())
	case C.FERRY_RANKS:
		return int64(m.Size())
	}
	return nil
}

//export ferry_group_join
func ferry_group_join(given *C.const_group_options, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		nonNull(out, "task")
		opts := options(given)
		chosen, variable := readVariables(array(opts.settings, opts.setting_count, "settings"))
		config, err := groupConfig(&opts, chosen, variable)
		if err != nil {
			return fmt.Errorf("ferry: join: %w", err)
		}
		return begin(out, func(ctx context.Context) (object, error) { return join(ctx, config, chosen) })
	})
}

// groupConfig takes from the launcher what the options leave out.
func groupConfig(opts *C.ferry_group_options, chosen *settings.Settings, variable func(string) string) (group.Config, error) {
	root := cmp.Or(C.GoString(opts.root), strings.TrimSpace(variable(launch.RootVariable)))
	place := launch.RankInfo{Rank: int(opts.rank), Size: int(opts.ranks), Root: root}
	agent, err := chosen.AnyPort(sharedLog)
	if err != nil {
		return group.Config{}, err
	}
	if opts.ranks == 0 {
		if opts.rank != 0 {
			refuse(errInvalid, "a rank of %d needs the number of ranks too", opts.rank)
		}
		place, err = launch.FromEnv(func(name string) string {
			if name == launch.RootVariable {
				return root
			}
			return variable(name)
		})
		if err != nil {
			return group.Config{}, err
		}
		agent.Secret = place.Secret
	}
	agent.Listen = chosen.ListenOnAnyPort() // the port is left to the program's own agent
	if strings.HasPrefix(place.Root, "/") {
		agent.Listen, agent.TLS = "", nil // such ranks stay on loopback, as in group.FromEnv
	}
	if !isInEtcd(place.Root, chosen) {
		agent.Advertise = nil // each rank is reached at the address from which it reaches the root
	}
	if place.NoRoot != nil {
		return group.Config{}, place.NoRoot
	}
	if place.NoSecret != nil && agent.TLS == nil && !isInEtcd(place.Root, chosen) {
		return group.Config{}, place.NoSecret
	}
	agent.PeerTimeout = cmp.Or(time.Duration(opts.peer_timeout), agent.PeerTimeout)
	return group.Config{Rank: place.Rank, Size: place.Size, Root: place.Root, Timeout: time.Duration(opts.timeout), Agent: agent}, nil
}

func isInEtcd(root string, chosen *settings.Settings) bool {
	return chosen.Endpoints() != "" && directory.CheckName(root) == nil
}

func join(ctx context.Context, config group.Config, chosen *settings.Settings) (*member, error) {
	if isInEtcd(config.Root, chosen) {
		names, err := chosen.OpenDirectory(ctx)
		if err != nil {
			return nil, fmt.Errorf("ferry: join: %w", err)
		}
		defer func() { _ = names.Close() }() // ranks need it only to meet
		config.Agent.Directory = names
	}
	g, err := group.Join(ctx, config)
	return &member{Group: g}, settings.Blame(err, "")
}
