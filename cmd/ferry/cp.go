package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/ferry-xfer/ferry/internal/cp"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func cpCommand() *cobra.Command {
	c := cp.Copier{FirstPause: 500 * time.Millisecond}
	var transport string
	var follow, keep, dryRun bool
	command := &cobra.Command{
		Use:   "cp [-r] SRC... DST",
		Short: "Copy files between local paths, ferry://, s3:// and az://",
		Long: `Cp copies as cp does, and keeps modes and times. Each location is a local path, a URL
that ferry serve has printed with a path after it, ferry://NAME/PATH for a server that is published in
etcd, s3://BUCKET/KEY, or az://CONTAINER/BLOB in the account of $AZURE_STORAGE_CONNECTION_STRING or
$AZURE_STORAGE_ACCOUNT_URL. A file appears only once it is whole, and one whose size and time match is
skipped. After an interruption run it again: it carries on, in the middle of a large file too.

With -r, links are copied as links, but the files of a Hugging Face snapshot arrive as files. Any
other relative link that leads out of what is copied needs -L or -P.`,
		Example: `  ferry cp -r ferry://CREDENTIAL@10.0.0.7:7400/llama .
  ferry cp -r checkpoints s3://models/run-17/`,
		Args: operands(2, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) (err error) {
			locations := make([]location.Location, len(args))
			for i, arg := range args {
				locations[i], err = location.Parse(arg)
				if err != nil {
					return err
				}
			}
			if err := refuseBlankFlags(command); err != nil {
				return err
			}
			sources, dst := locations[:len(locations)-1], locations[len(locations)-1]
			switch {
			case transport != "" && !hasScheme(locations, location.Ferry):
				return errors.New("--transport has no effect, since no location is ferry://")
			case follow && keep:
				return errors.New("-L and -P cannot both be given")
			case follow && !c.Recursive && !slices.ContainsFunc(sources, location.Location.IsBucket):
				return errors.New("-L has no effect without -r, since a link that is named is followed anyway")
			case follow:
				c.Links = cp.FollowLinks
			case keep:
				c.Links = cp.KeepLinks
			}
			if dryRun {
				c.DryRun = func(src, dst location.Location) {
					fmt.Fprintln(command.OutOrStdout(), quoteIfNeeded(src.String()), "->", quoteIfNeeded(dst.String()))
				}
			}
			return withFinder(command, locations, transport, func(finder *location.Finder) error {
				c.Finder = finder
				return copyAndSummarize(command, &c, sources, dst)
			})
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&c.Recursive, "recursive", "r", false, "copy directories, and copy symbolic links as links")
	flags.BoolVarP(&follow, "dereference", "L", false, "follow every symbolic link, and copy what it leads to")
	flags.BoolVarP(&keep, "no-dereference", "P", false, "keep every symbolic link as a link, wherever it leads")
	flags.BoolVar(&c.Checksum, "checksum", false, "skip a file only if its content is the same, whatever its time")
	flags.BoolVar(&dryRun, "dry-run", false, "list the files that would be copied, and change nothing")
	flags.StringVar(&transport, "transport", "", "for ferry://: "+settings.TransportUsage)
	return command
}

func hasScheme(locations []location.Location, scheme string) bool {
	return slices.ContainsFunc(locations, func(p location.Location) bool { return p.Scheme == scheme })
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

func copyAndSummarize(command *cobra.Command, c *cp.Copier, sources []location.Location, dst location.Location) error {
	start := time.Now()
	notices, stopBar := command.ErrOrStderr(), func() {}
	if c.DryRun == nil {
		notices, stopBar = showProgress(os.Stderr, &c.Totals)
	}
	c.Report = func(err error) { printError(notices, err) }
	c.Warn = func(err error) { fmt.Fprintln(notices, "Warning:", safeToShow(err.Error())) }
	err := c.Copy(command.Context(), sources, dst)
	stopBar()

	failed := c.Failed.Load()
	if c.Copied.Load()+c.Skipped.Load() > 0 || (err == nil && failed == 0) {
		fmt.Fprintln(command.OutOrStdout(), copySummary(c, time.Since(start)))
		for _, cause := range c.Finder.Fallbacks() {
			fmt.Fprintln(command.ErrOrStderr(), "A faster transport was not used:", printable(cause))
		}
	}
	if c.Unfinished.Load() && (err != nil || failed > 0) {
		fmt.Fprintln(command.ErrOrStderr(), "Run the same command again to resume. What has arrived of large files is kept, as .ferry-*.part or as multipart uploads.")
	}
	if err == nil && failed > 0 {
		return errReported
	}
	return err
}

func copySummary(c *cp.Copier, took time.Duration) string {
	moved := c.Moved.Load()
	files := fmt.Sprintf("%s (%s)", english.Plural(int(c.Copied.Load()), "file", ""), humanize.Bytes(uint64(moved)))
	text := fmt.Sprintf("Copied %s via %s in %v, %s/s", files, strings.Join(c.Via(), " and "), took.Round(time.Millisecond),
		humanize.Bytes(uint64(float64(moved)/took.Seconds())))
	if c.DryRun != nil {
		text = "Would copy " + files
	}
	if n := c.Resumed.Load(); n > 0 {
		text += "; resumed after " + humanize.Bytes(uint64(n))
	}
	if n := c.Skipped.Load(); n > 0 {
		text += fmt.Sprintf("; skipped %d already there", n)
	}
	if n := c.Failed.Load(); n > 0 {
		text += fmt.Sprintf("; %d failed", n)
	}
	return text
}

// showProgress draws a bar if out is a terminal. Until it is stopped, lines
// written to notices go above it.
func showProgress(out *os.File, totals *cp.Totals) (notices io.Writer, stop func()) {
	width, height, err := term.GetSize(int(out.Fd()))
	if err != nil {
		return out, func() {}
	}
	screen := io.Writer(out)
	if width == 0 || height == 0 {
		screen = io.MultiWriter(out) // hides a terminal that does not know its size, where mpb would draw nothing
	}
	progress := mpb.New(mpb.WithOutput(screen), mpb.ForceTTY(), mpb.WithAutoRefresh())
	bar := progress.AddBar(-1, // the total grows as the listing goes on
		mpb.PrependDecorators(decor.Percentage(decor.WCSyncSpace)),
		mpb.AppendDecorators(
			decor.Counters(decor.SizeB1000(0), "% .1f of % .1f", decor.WCSyncSpaceR),
			decor.AverageETA(decor.ET_STYLE_GO),
		))
	update := func() {
		bar.SetTotal(totals.Listed.Load(), false)
		bar.SetCurrent(totals.Moved.Load() + totals.Omitted.Load())
	}
	stopped := make(chan struct{})
	go func() {
		for ticks := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ticks:
				update()
			case <-stopped:
				update()
				bar.Abort(false) // which leaves it as far as it got
				return
			}
		}
	}()
	return progress, func() {
		close(stopped)
		progress.Wait()
	}
}
