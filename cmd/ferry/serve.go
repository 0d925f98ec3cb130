package main

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/launch"
	"github.com/ferry-xfer/ferry/internal/place"
	"github.com/ferry-xfer/ferry/internal/tree"
	"github.com/ferry-xfer/ferry/internal/tree/local"
	"github.com/ferry-xfer/ferry/internal/tree/remote"
)

func serveCommand() *cobra.Command {
	var listen string
	var write bool
	command := &cobra.Command{
		Use:   "serve DIR",
		Short: "Offer a directory to ferry cp and ferry ls",
		Long: `Serve offers a directory until it is interrupted, and prints the command that fetches it.
The URL in that command is a password, good for this run only. If both sides have the same
FERRY_SECRET, ferry://HOST:PORT/PATH will do instead. Bytes on TCP are not encrypted.`,
		Example: `  ferry serve models
  ferry serve --listen :7400 --write inbox`,
		Args: operands(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir, notes := command.Context(), args[0], command.ErrOrStderr()
			logger := slog.New(slog.NewTextHandler(notes, &slog.HandlerOptions{Level: slog.LevelWarn}))
			secret := []byte(os.Getenv(launch.SecretVariable))
			agent, err := ferry.NewAgent("ferry serve", ferry.Config{Listen: listen, Secret: secret, Logger: logger})
			if err != nil {
				return err
			}
			defer agent.Close()
			top := local.New(agent, dir)
			server := remote.Server{Agent: agent, Tree: top.Fresh, Writable: write, Logger: logger}
			if _, err := top.Stat(ctx, ".", tree.Directory); err != nil {
				return fmt.Errorf("cannot serve %q: %w", dir, err)
			}

			access := "read-only"
			if write {
				access = "for reading and writing"
			}
			fmt.Fprintf(notes, "Serving %q %s on %s.\n", dir, access, agent.Addr())
			if at, _ := netip.ParseAddrPort(agent.Addr()); at.Addr().IsLoopback() {
				fmt.Fprintln(notes, "That is loopback, which only this host can reach. For others, give --listen :PORT.")
			}
			fmt.Fprintln(notes, "Fetch it with:")
			if _, err := fmt.Fprintln(command.OutOrStdout(), fetchCommand(agent.Ticket(), dir)); err != nil {
				return err
			}
			if err := server.Serve(ctx); ctx.Err() == nil {
				return err
			}
			return nil // an interrupt is how it is meant to end
		},
	}
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "address to listen on; :PORT is every interface, and port 0 is any")
	command.Flags().BoolVar(&write, "write", false, "allow uploads, which may replace files")
	return command
}

// fetchCommand copies to a directory of the same name, so that pasting it spills nothing into the current one.
func fetchCommand(ticket, dir string) string {
	dir, _ = filepath.Abs(dir)
	name := filepath.Base(dir)
	if !isPlainWord(name) || strings.ContainsAny(name[:1], "-./") {
		name = "files"
	}
	url := place.URL(ticket)
	if !isPlainWord(url) {
		url = "'" + strings.ReplaceAll(url, "'", `'\''`) + "'"
	}
	return "ferry cp -r " + url + " " + name
}

// isPlainWord reports whether every shell takes the text as it is.
var isPlainWord = regexp.MustCompile(`^[\w@:,./+-]+$`).MatchString
