package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/bench/results"
)

func benchCompareCommand() *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:   "compare A B",
		Short: "Set two saved runs side by side, with their noise",
		Long: `Compare matches the rows of two files, and says which differences are larger than the noise.
A file is the output of --format json or csv, or nixlbench's table. Several runs that are
appended to one file count as repeats, which is the best measure of noise.`,
		Example: `  ferry bench --format json > before.json
  ferry bench --format json --memory alloc > after.json
  ferry bench compare before.json after.json

  # nixlbench prints no noise, so repeat it
  for i in 1 2 3; do nixlbench --backend POSIX; done > nixl.txt
  for i in 1 2 3; do ferry bench --backend POSIX --format csv; done > ferry.csv
  ferry bench compare nixl.txt ferry.csv`,
		Args: func(_ *cobra.Command, files []string) error {
			if len(files) != 2 {
				return fmt.Errorf("usage: ferry bench compare A B, with 2 files and not %d", len(files))
			}
			return nil
		},
		RunE: func(command *cobra.Command, files []string) error {
			encode, formatErr := encoderFor(format, command.OutOrStdout())
			a, aErr := results.Read(files[0])
			b, bErr := results.Read(files[1])
			if err := cmp.Or(formatErr, aErr, bErr); err != nil {
				return err
			}
			comparison, err := results.Compare(a, b)
			if err != nil {
				return err
			}
			if encode == nil {
				return printLines(command.OutOrStdout(), comparison.Lines())
			}
			for _, difference := range comparison.Differences {
				if err := encode(*difference); err != nil {
					return err
				}
			}
			return printLines(command.ErrOrStderr(), comparison.Notes())
		},
	}
	declareFormat(command, &format)
	return command
}
