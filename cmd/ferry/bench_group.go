package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/gflags"
	"github.com/ferry-xfer/ferry/internal/bench/groupbench"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A groupBench is one subcommand of bench.
type groupBench struct {
	config    groupbench.Config
	transport string
	output
}

func groupBenchCommands() (commands []*cobra.Command) {
	for _, operation := range groupbench.Operations {
		b := &groupBench{config: groupbench.Config{Operation: operation}}
		command := &cobra.Command{
			Use:   operation.Name,
			Short: operation.Summary,
			Long: operation.Summary + `.

It starts its own ranks on this host. Under ferry run, mpirun, srun or torchrun it is one of the
ranks instead. A size is the bytes in the largest buffer of any rank, and a GB is 10^9 of them.`,
			Args: cobra.NoArgs,
			RunE: func(command *cobra.Command, _ []string) error { return b.run(command) },
		}
		b.declare(command.Flags())
		b.output.declare(command)
		offerChoices(command)
		commands = append(commands, command)
	}
	return commands
}

func (b *groupBench) declare(flags *pflag.FlagSet) {
	c, operation := &b.config, b.config.Operation
	flags.SortFlags = false
	flags.IntVarP(&c.Ranks, "ranks", "n", 2, "how many ranks to start on this host")
	flags.StringVar(&b.transport, "transport", "", settings.TransportUsage)
	if operation.Sized() {
		gflags.SizeVar(flags, &c.StartSize, "start_block_size", 8, "first size")
		gflags.SizeVar(flags, &c.MaxSize, "max_block_size", 64<<20, "largest size")
		flags.Int64Var(&c.StepFactor, "step_factor", 2, "what the size is multiplied by for each row")
		flags.BoolVar(&c.Check, "check_consistency", true, "verify the results after each row; turn off with --check_consistency=false")
	}
	if operation.Typed() {
		flags.StringVar(&c.Type, "type", "float32", "type of element: "+strings.Join(groupbench.TypeNames(), ", "))
	}
	if operation.Reduces {
		flags.StringVar(&c.Op, "op", "sum", "sum, product, min or max")
	}
	if operation.Rooted() {
		flags.IntVar(&c.Root, "root", 0, "the rank that is the root")
	}
	if operation.WorksInPlace() {
		flags.BoolVar(&c.InPlace, "in_place", false, "use one buffer for the source and the destination")
	}
	flags.Int64Var(&c.Iterations, "num_iter", 0, "timed calls for each row (default: about 0.2 s worth)")
	flags.Int64Var(&c.Warmup, "warmup_iter", 0, "untimed calls before each row (default: 500, or fewer to stay within 64 MiB and about a second)")
}

func (b *groupBench) run(command *cobra.Command) error {
	c, flags := &b.config, command.Flags()
	fitBlockSizes(flags, &c.StartSize, &c.MaxSize)
	err := b.open(command.OutOrStdout())
	report := &groupbench.Reporter{Out: command.OutOrStdout(), Notices: bench.NewNotices(command.ErrOrStderr()), Encode: b.encode, Command: typedCommand()}
	err = cmp.Or(err,
		bench.Within("ranks", int64(c.Ranks), 1, bootstrap.MaxSize),
		autoUnlessGiven(flags, "num_iter", &c.Iterations, 1),
		autoUnlessGiven(flags, "warmup_iter", &c.Warmup, 0),
	)
	if err != nil {
		return err
	}
	env, err := settings.ReadWith(b.transport, os.Getenv)
	if err != nil {
		return err
	}
	if b.transport != "" { // it beats the variable, which group.FromEnv reads
		if err := os.Setenv(settings.Transport, b.transport); err != nil {
			return err
		}
	}
	rankConfig, err := findRank(c.Ranks, flags.Changed("ranks"), command.ErrOrStderr())
	if err != nil {
		return err
	}
	if rankConfig != nil {
		return b.runAsRank(command, *rankConfig, env, report)
	}
	if err := c.Validate(slices.Collect(parallel.Range(c.Ranks))); err != nil {
		return err
	}
	return startOwnRanks(command, c.Ranks)
}

func (b *groupBench) runAsRank(command *cobra.Command, rankConfig group.Config, env *settings.Settings, report *groupbench.Reporter) error {
	signal.Reset() // a launcher stops all ranks when one fails, and their complaints would bury its reason
	ctx := command.Context()
	b.config.Ranks = rankConfig.Size
	applySettings(&rankConfig, env, command.ErrOrStderr())
	if meetsByName(&rankConfig) {
		names, err := env.OpenDirectory(ctx)
		if err != nil {
			return fmt.Errorf("%s has no port, so it is a name: %w", launch.RootVariable, err)
		}
		defer names.Close() //nolint:errcheck // the lease ends by itself
		rankConfig.Agent.Directory = names
	}
	g, err := group.Join(ctx, rankConfig)
	if err != nil {
		return settings.Blame(err, "")
	}
	defer g.Close() //nolint:errcheck // the sweep's result matters more

	err = groupbench.Run(ctx, g, b.config, report)
	if _, shared := errors.AsType[*groupbench.SharedError](err); shared {
		if g.Rank() == 0 {
			printError(command.ErrOrStderr(), err)
		}
		_ = g.Barrier(ctx) // so that no rank's exit gets rank 0 stopped before it has printed
		return errReported
	}
	if err != nil {
		return fmt.Errorf("on rank %d: %w", g.Rank(), err)
	}
	return saveReport(&b.output, report.Rows)
}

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
