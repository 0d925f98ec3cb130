package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func settingsTopic() *cobra.Command {
	return &cobra.Command{
		Use:   "settings",
		Short: "The environment variables that commands read",
		Long:  "Commands read these environment variables. A flag beats a variable, and a blank one is not set.\n\n" + settings.Help(),
	}
}

// withFinder calls use with a finder that can reach the locations. It connects
// to etcd only if one of them is a name.
func withFinder(command *cobra.Command, locations []location.Location, transport string, use func(*location.Finder) error) error {
	env, err := settings.ReadWith(transport, os.Getenv)
	if err != nil {
		return err
	}
	config := env.Client(command.ErrOrStderr())
	if !hasScheme(locations, location.Ferry) {
		config.SocketDir = ""
	}
	if i := slices.IndexFunc(locations, location.Location.IsNamed); i >= 0 {
		directory, err := env.OpenDirectory(command.Context())
		if err != nil {
			return fmt.Errorf("%q has no port, so it is a name: %w", locations[i].Host(), err)
		}
		defer directory.Close() //nolint:errcheck // the lease ends by itself
		config.Directory = directory
	}
	finder, err := location.NewFinder(command.CommandPath(), config)
	if err != nil {
		return settings.Blame(err, "")
	}
	defer finder.Close()
	return use(finder)
}

// isSet takes a blank variable for one that is not set, as the settings do.
func isSet(variable string) bool { return strings.TrimSpace(os.Getenv(variable)) != "" }
