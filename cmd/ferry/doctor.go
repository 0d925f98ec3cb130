package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	var format, transport string
	var cluster clusterFlags
	command := &cobra.Command{
		Use:   "doctor [PEER]",
		Short: "Try each path on this host or in a cluster, and say what works, why the rest does not, and the remedy",
		Long: `Doctor tries everything that Ferry can use on this host, with the settings of the environment.
Given a peer, it also reports the path to it, with latency and bandwidth. A peer is a ticket, a URL
that ferry serve has printed, HOST:PORT (with ` + settings.Secret + `) or a name in etcd.

Under srun, mpirun or ferry run, it checks every host, and then every RDMA NIC and TCP interface
between every pair of hosts. Rank 0 names what is broken or slow, and writes a report with heat maps.

The exit status is 1 if TCP, etcd, the peer or a transport that was asked for fails, or if a NIC is
broken or a rank is lost. A slow NIC or a missing speed-up is only a warning, and hardware that is
missing is skipped.`,
		Example: `  ferry doctor --dir /mnt/scratch
  ferry doctor --transport rdma 10.0.0.7:7400
  ferry doctor --format json ferry://CREDENTIAL@10.0.0.7:7400/
  FERRY_SECRET=$(openssl rand -hex 16) srun --nodes 64 --ntasks-per-node 1 --exclusive ferry doctor`,
		Args: operands(0, 1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if err := bench.OneOf("format", format, "text", "json"); err != nil {
				return err
			}
			options.Settings, err = settings.ReadWith(transport, os.Getenv)
			if err != nil {
				return err
			}
			if len(args) > 0 {
				options.Peer, err = location.ParsePeer(args[0])
				if err != nil {
					return err
				}
			}
			options.Log, options.Clean = command.ErrOrStderr(), safeToShow
			if wanted, err := cluster.wanted(command.Flags(), len(args) > 0); err != nil {
				return err
			} else if wanted {
				return cluster.run(command, options, format)
			}
			report, err := doctor.Run(command.Context(), options)
			if err != nil {
				return err
			}
			if err := printReport(command.OutOrStdout(), report, format); err != nil || report.OK {
				return err
			}
			return errReported
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Dir, "dir", "", "where to try io_uring and direct I/O (default: the current directory if it is writable, or the temporary one)")
	flags.StringVar(&format, "format", "text", "text, or json: one object")
	flags.StringVar(&transport, "transport", "", "what must work, and may reach the peer: "+settings.TransportUsage)
	cluster.declare(flags)
	return command
}

func printReport(out io.Writer, report *doctor.Report, format string) error {
	if format == "json" {
		return json.NewEncoder(out).Encode(report)
	}
	var text strings.Builder
	line := func(name string, status doctor.Status, words string) {
		fmt.Fprintf(&text, "%-14s %-8s %s\n", name, status, words)
	}
	for _, result := range report.Checks {
		line(result.Name, result.Status, result.Detail)
		if result.Remedy != "" {
			line("", "", "Remedy: "+result.Remedy)
		}
	}
	printPlacements(&text, report.Placements)
	_, err := io.WriteString(out, text.String())
	return err
}
