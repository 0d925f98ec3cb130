package main

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func runCommand() *cobra.Command {
	var size int
	var noLabel bool
	var transport string
	command := &cobra.Command{
		Use:   "run -n N [flags] -- PROGRAM [ARGS]",
		Short: "Start the ranks of a program on this host",
		Long: `Run starts N copies of a program. Each gets FERRY_RANK (from 0), FERRY_SIZE, FERRY_ROOT and
FERRY_SECRET, which is all that group.FromEnv needs. Each line of output is labelled with its rank,
and only rank 0 reads standard input.

When a rank fails, or on Ctrl-C or SIGTERM, all ranks and their children get SIGTERM, and SIGKILL
` + launch.DefaultGrace.String() + ` later. The exit status is that of the first rank to fail, or 128 plus the signal that ended it.`,
		Example: `  ferry run -n 4 -- ./train --epochs 3
  ferry run -n 2 -- sh -c 'echo rank $FERRY_RANK of $FERRY_SIZE'`,
		Args: operands(1, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) error {
			if !command.Flags().Changed("ranks") {
				return errors.New("-n is missing: say how many ranks to start, before the program's name")
			}
			if size < 1 || size > bootstrap.MaxSize {
				return fmt.Errorf("-n must be from 1 to %d, not %d", bootstrap.MaxSize, size)
			}
			var env []string
			if transport != "" {
				if _, err := settings.Paths(transport, os.Getenv); err != nil {
					return err
				}
				env = []string{settings.Transport + "=" + transport}
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			// To die of a closed pipe or terminal would give the ranks no time to stop.
			signals := []os.Signal{syscall.SIGPIPE}
			if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
				signals = append(signals, syscall.SIGHUP)
			}
			ctx, stop := signal.NotifyContext(command.Context(), signals...)
			defer stop()
			return launch.Job{
				Size: size, Program: args[0], Args: args[1:], Env: env,
				Reaper: []string{self, reaperName}, Gate: []string{self, gateName},
				Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Label: !noLabel,
			}.Run(ctx)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false) // what follows the program's name is the program's
	flags.IntVarP(&size, "ranks", "n", 0, "how many ranks to start")
	flags.BoolVar(&noLabel, "no-label", false, `do not start each line with "[RANK] "`)
	flags.StringVar(&transport, "transport", "", "what joins the ranks: "+settings.TransportUsage)
	return command
}

// hasOtherRanks reports whether this is one of a launcher's several. It is true if the variables are malformed too, so
// that joining says what is wrong.
func hasOtherRanks() bool {
	if !launch.Started(os.Getenv) {
		return false
	}
	info, err := launch.FromEnv(os.Getenv)
	return err != nil || info.Size > 1
}

const reaperName, gateName = "run-reaper", "run-gate"

// A rank passes its gate before main, while it is on its first thread and has caught no signal.
func init() {
	if len(os.Args) > 1 && os.Args[1] == gateName {
		if err := launch.Pass(os.Args[2:]); err != nil {
			printError(os.Stderr, err)
		}
		os.Exit(1)
	}
}

func reaperCommand() *cobra.Command {
	return &cobra.Command{
		Use: reaperName, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return launch.Reap(bufio.NewReader(os.Stdin)) },
	}
}
