// Ferry is the command of the Ferry library. "ferry serve", "ferry ls" and "ferry cp" move files,
// "ferry run" starts the ranks of a program, "ferry bench" measures copies between two processes, and
// "ferry doctor" says what works on this host.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/group/launch"
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills at once

	err := execute(ctx, rootCommand(), os.Args[1:])
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if !errors.Is(err, errReported) {
		printError(os.Stderr, err)
	}
	if failure, ok := errors.AsType[*launch.RankError](err); ok {
		return failure.ExitCode()
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ferry",
		Short:         "Ferry moves bytes between processes, files and object stores",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(hideCredentialFlag)
	root.AddCommand(serveCommand(), lsCommand(), cpCommand(), runCommand(), reaperCommand(), benchCommand(),
		benchTargetCommand(), doctorCommand(), versionCommand(), settingsTopic())
	return root
}

func execute(ctx context.Context, root *cobra.Command, args []string) error {
	args, err := respellBench(root, args)
	if err != nil {
		return err
	}
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	return withSuggestion(command, err)
}

// withSuggestion puts cobra's error for an unknown subcommand on one line, with the nearest that exist.
func withSuggestion(parent *cobra.Command, err error) error {
	var typed string
	if err == nil || !parent.HasSubCommands() {
		return err
	}
	if found, _ := fmt.Sscanf(err.Error(), "unknown command %q", &typed); found == 0 {
		return err
	}
	advice := fmt.Sprintf("%q lists them", strings.Replace(parent.CommandPath(), "ferry", "ferry help", 1))
	parent.SuggestionsMinimumDistance = 2
	if nearest := parent.SuggestionsFor(typed); len(nearest) > 0 {
		advice = "did you mean " + strings.Join(nearest, " or ") + "?"
	}
	return fmt.Errorf("unknown command %q for %q; %s", typed, parent.CommandPath(), advice)
}

// errReported fails a command that has already said why.
var errReported = errors.New("failed")

// operands checks how many a command has been given.
func operands(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: ferry %s", command.Use)
		}
		return nil
	}
}
