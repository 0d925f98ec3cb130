package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/results"
	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/doctor/cluster"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// clusterFlags are those of doctor for a launcher's job.
type clusterFlags struct {
	local             bool
	page              string
	rails             []string
	duration, timeout time.Duration
}

func (c *clusterFlags) declare(flags *pflag.FlagSet) {
	flags.BoolVar(&c.local, "local", false, "check only this host, even under a launcher")
	flags.StringVar(&c.page, "report", "ferry-doctor.html", "where rank 0 writes the cluster's report: `FILE.html`, and FILE.json beside it; \"\" for nowhere")
	flags.StringSliceVar(&c.rails, "rails", nil, "the `NICs` to test between hosts, by name, with commas between (default: all)")
	flags.DurationVar(&c.duration, "duration", 200*time.Millisecond, "how long to measure one rail between two hosts")
	flags.DurationVar(&c.timeout, "timeout", time.Minute, "how long to wait for the other ranks")
}

// wanted reports whether this is one of several ranks, or has been given a flag that is only for those.
func (c *clusterFlags) wanted(flags *pflag.FlagSet, hasPeer bool) (bool, error) {
	for _, name := range []string{"report", "rails", "duration", "timeout"} {
		if flags.Changed(name) && (c.local || hasPeer) {
			return false, fmt.Errorf("--%s is for a cluster, and has no effect with --local or a peer", name)
		} else if flags.Changed(name) {
			return true, nil
		}
	}
	return !c.local && !hasPeer && hasOtherRanks(), nil
}

func (c *clusterFlags) run(command *cobra.Command, options doctor.Options, format string) error {
	job, err := star.FromEnv(c.timeout)
	if err != nil {
		return fmt.Errorf("%w; or give --local, to check only this host", err)
	}
	if err := c.check(job.Rank); err != nil {
		return err
	}
	progress := func(format string, args ...any) { fmt.Fprintf(command.ErrOrStderr(), format+"\n", args...) }
	if job.Rank == 0 && job.Size > 1 {
		progress("This is rank 0 of %d, waiting up to %v for the others. --local checks only this host", job.Size, c.timeout)
	}
	report, err := cluster.Run(command.Context(), cluster.Options{Options: options, Job: job, Rails: c.rails, Duration: c.duration, Progress: progress})
	if report == nil {
		return err
	}
	report.Version = version()
	saving := c.save(report)
	if format == "json" {
		err = json.NewEncoder(command.OutOrStdout()).Encode(report)
	} else {
		err = printLines(command.OutOrStdout(), report.Lines())
	}
	if saving == nil && c.page != "" {
		progress("The report is in %s and %s", printable(c.page), printable(c.data()))
	}
	if err := errors.Join(err, saving); err != nil || report.OK {
		return err
	}
	return errReported
}

// check finds out before the tests, and not after them, if the report cannot be written.
func (c *clusterFlags) check(rank int) error {
	switch {
	case c.duration <= 0 || c.duration > time.Minute:
		return fmt.Errorf("--duration is %v, and must be more than 0 and at most a minute", c.duration)
	case c.timeout <= 0:
		return fmt.Errorf("--timeout is %v, and must be more than 0", c.timeout)
	case c.page != "" && !strings.EqualFold(filepath.Ext(c.page), ".html"):
		return fmt.Errorf("--report is %q, and must end in .html", c.page)
	case c.page == "" || rank > 0:
		return nil
	}
	return results.CheckWritable(c.page)
}

func (c *clusterFlags) data() string {
	return strings.TrimSuffix(c.page, filepath.Ext(c.page)) + ".json"
}

func (c *clusterFlags) save(report *cluster.Report) error {
	if c.page == "" {
		return nil
	}
	var page bytes.Buffer
	data, err := json.Marshal(report)
	if err := errors.Join(err, report.WritePage(&page)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(c.page, page.Bytes(), 0o666), os.WriteFile(c.data(), append(data, '\n'), 0o666))
}
