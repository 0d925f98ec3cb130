package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// findRank returns this process's settings as one of a launcher's ranks, or nil
// if it should start its own.
func findRank(ranks int, ranksGiven bool, notices io.Writer) (*group.Config, error) {
	if !launch.Started(os.Getenv) {
		if launch.InSlurmShell(os.Getenv) {
			fmt.Fprintf(notices, "Starting %d ranks on this host. To use the tasks of the Slurm job, put srun in front.\n", ranks)
		}
		return nil, nil
	}
	rankConfig, err := group.FromEnv()
	switch {
	case err != nil:
		return nil, err
	case !ranksGiven, ranks == rankConfig.Size:
		return &rankConfig, nil
	case rankConfig.Size == 1:
		return nil, nil
	}
	return nil, fmt.Errorf("--ranks is %d, but the launcher has started %d: leave it out", ranks, rankConfig.Size)
}

// applySettings leaves the port open, since a host has many ranks. Those that meet at a socket stay on loopback.
func applySettings(rankConfig *group.Config, env *settings.Settings, log io.Writer) {
	client := env.Client(log)
	rankConfig.Agent.SocketDir, rankConfig.Agent.Logger, rankConfig.Agent.Transports = client.SocketDir, client.Logger, client.Transports
	if !filepath.IsAbs(rankConfig.Root) {
		rankConfig.Agent.Listen = env.ListenOnAnyPort()
	}
	if meetsByName(rankConfig) {
		rankConfig.Agent.Advertise = env.Server(log).Advertise
	}
}

func meetsByName(rankConfig *group.Config) bool {
	return rankConfig.Size > 1 && directory.CheckName(rankConfig.Root) == nil
}

// startOwnRanks runs this command line again, once for each rank.
func startOwnRanks(command *cobra.Command, ranks int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGPIPE) // to clean up after "| head" too
	defer stop()
	err = launch.Job{
		Size: ranks, Program: self, Args: os.Args[1:], Reaper: []string{self, reaperName}, Gate: []string{self, gateName},
		Stdout: command.OutOrStdout(), Stderr: mutedAfter{ctx, command.ErrOrStderr()},
	}.Run(ctx)
	if failure, ok := errors.AsType[*launch.RankError](err); ok && failure.ExitCode() == 1 {
		return errReported
	}
	return err
}

// mutedAfter drops the ranks' output once they are being stopped, when one may
// still report losing another.
type mutedAfter struct {
	stopping context.Context
	to       io.Writer
}

func (m mutedAfter) Write(line []byte) (int, error) {
	if m.stopping.Err() == nil {
		return m.to.Write(line)
	}
	return len(line), nil
}
