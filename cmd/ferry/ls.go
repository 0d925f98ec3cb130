package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

func lsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ls LOCATION",
		Short: "List a directory that is served, local, or in S3 or Azure",
		Long:  "Ls prints the mode, size in bytes, time and name of each entry. A location is as for cp.",
		Example: `  ferry ls ferry://CREDENTIAL@10.0.0.7:7400/
  ferry ls s3://models/llama/`,
		Args: operands(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			p, err := location.Parse(args[0])
			if err != nil {
				return err
			}
			return withFinder(command, []location.Location{p}, "", func(finder *location.Finder) error {
				if err := listLocation(command, finder, p); err != nil {
					return fmt.Errorf("cannot list %q: %w", p, err)
				}
				return nil
			})
		},
	}
}

func listLocation(command *cobra.Command, finder *location.Finder, p location.Location) error {
	ctx, out := command.Context(), bufio.NewWriter(command.OutOrStdout())
	found, err := finder.Find(ctx, p, tree.Itself)
	if err != nil {
		return err
	}
	if !found.Mode.IsDir() {
		found.Path = p.Name()
		fmt.Fprintln(out, entryLine(found.Entry))
		return out.Flush()
	}
	var failed error
	for e, err := range found.Tree.List(ctx, found.Path, false) {
		switch {
		case err != nil || ctx.Err() != nil || (e.Err != nil && e.Path == "."):
			return cmp.Or(out.Flush(), err, ctx.Err(), e.Err)
		case e.Err != nil:
			printError(command.ErrOrStderr(), fmt.Errorf("cannot read %q: %w", p.Join(e.Path), e.Err))
			failed = errors.New("some entries are missing")
		default:
			fmt.Fprintln(out, entryLine(e))
		}
	}
	return cmp.Or(out.Flush(), failed)
}

func entryLine(e tree.Entry) string {
	name := quoteIfNeeded(e.Path)
	switch {
	case e.Mode.IsDir():
		name += "/"
	case e.IsLink():
		name += " -> " + quoteIfNeeded(e.Target)
	}
	return fmt.Sprintf("%c%s %13d %s %s", typeLetter(e.Mode), e.Mode.Perm().String()[1:], e.Size, e.ModTime.Format(time.DateTime), name)
}

// typeLetter returns the letter that ls has for a type.
func typeLetter(mode fs.FileMode) byte {
	letters := map[fs.FileMode]byte{
		0: '-', fs.ModeDir: 'd', fs.ModeSymlink: 'l', fs.ModeNamedPipe: 'p', fs.ModeSocket: 's',
		fs.ModeDevice: 'b', fs.ModeDevice | fs.ModeCharDevice: 'c',
	}
	return cmp.Or(letters[mode.Type()], '?')
}

// quoteIfNeeded leaves alone a name that can be read and typed as it is.
func quoteIfNeeded(name string) string {
	if printable(name) != name || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}
