package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/copier"
	"github.com/ferry-xfer/ferry/internal/place"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func cpCommand() *cobra.Command {
	var c copier.Copier
	var transport string
	command := &cobra.Command{
		Use:   "cp [-r] SRC... DST",
		Short: "Copy files between local paths, ferry:// and s3://",
		Long: `Cp copies as cp does, and keeps modes and times. Each place is a local path, a URL that
ferry serve has printed with a path after it, ferry://NAME/PATH for a server that is published in
etcd, or s3://BUCKET/KEY. A file appears only once it is whole, and one whose size and time match is
skipped, so after an interruption just run it again.`,
		Example: `  ferry cp -r ferry://CREDENTIAL@10.0.0.7:7400/llama .
  ferry cp -r checkpoints s3://models/run-17/`,
		Args: operands(2, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) (err error) {
			places := make([]place.Place, len(args))
			for i, arg := range args {
				if places[i], err = place.Parse(arg); err != nil {
					return err
				}
			}
			if err := refuseBlankFlags(command); err != nil {
				return err
			}
			if transport != "" && !hasScheme(places, place.Ferry) {
				return errors.New("--transport has no effect, since no place is ferry://")
			}
			return withFinder(command, places, transport, func(finder *place.Finder) error {
				c.Finder = finder
				return copyAndSummarize(command, &c, places[:len(places)-1], places[len(places)-1])
			})
		},
	}
	command.Flags().BoolVarP(&c.Recursive, "recursive", "r", false, "copy directories, and copy symbolic links as links")
	command.Flags().StringVar(&transport, "transport", "", "for ferry://: "+settings.TransportUsage)
	return command
}

func hasScheme(places []place.Place, scheme string) bool {
	return slices.ContainsFunc(places, func(p place.Place) bool { return p.Scheme == scheme })
}

// refuseBlankFlags catches a flag whose value is a shell variable that was not set.
func refuseBlankFlags(command *cobra.Command) (err error) {
	command.Flags().Visit(func(flag *pflag.Flag) {
		if strings.TrimSpace(flag.Value.String()) == "" {
			err = fmt.Errorf("--%s has no effect, since its value is blank", flag.Name)
		}
	})
	return err
}

func copyAndSummarize(command *cobra.Command, c *copier.Copier, sources []place.Place, dst place.Place) error {
	start := time.Now()
	notes, stopBar := showProgress(os.Stderr, &c.Tally)
	c.Report = func(err error) { printError(notes, err) }
	err := c.Copy(command.Context(), sources, dst)
	stopBar()

	failed := c.Failed.Load()
	if c.Copied.Load()+c.Skipped.Load() > 0 || (err == nil && failed == 0) {
		fmt.Fprintln(command.OutOrStdout(), copySummary(c, time.Since(start)))
		for _, cause := range c.Finder.Fallbacks() {
			fmt.Fprintln(command.ErrOrStderr(), "A faster transport was not used:", printable(cause.Error()))
		}
	}
	if err == nil && failed > 0 {
		return errReported
	}
	return err
}

func copySummary(c *copier.Copier, took time.Duration) string {
	moved := c.Moved.Load()
	text := fmt.Sprintf("Copied %s (%s) via %s in %v, %s/s", english.Plural(int(c.Copied.Load()), "file", ""),
		humanize.Bytes(uint64(moved)), strings.Join(c.Via(), " and "), took.Round(time.Millisecond),
		humanize.Bytes(uint64(float64(moved)/took.Seconds())))
	if n := c.Skipped.Load(); n > 0 {
		text += fmt.Sprintf("; skipped %d already there", n)
	}
	if n := c.Failed.Load(); n > 0 {
		text += fmt.Sprintf("; %d failed", n)
	}
	return text
}
