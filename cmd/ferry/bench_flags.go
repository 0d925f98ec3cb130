package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// givenFlags is the command line, once it has been parsed.
type givenFlags struct {
	*pflag.FlagSet
	*bench.Notices
	refusal *error // for the first flag that has no effect
}

var (
	// ownFlags are those that nixlbench lacks.
	ownFlags = []string{"transport", "layout", "memory", "notify", "baseline", "meeting_timeout", "format", "report"}
	// nixlbenchMarks show that a command line may have been written for nixlbench, which has to be told where to copy.
	nixlbenchMarks = []string{"backend", "runtime_type", "etcd_endpoints", "benchmark_group", "config_file"}
)

// noEffect refuses those of the flags that were given. Scripts and files for
// nixlbench have the flags of several back ends, so in those its own flags get
// a notice instead.
func (g givenFlags) noEffect(why string, names ...string) {
	for _, name := range names {
		if slices.ContainsFunc(nixlbenchMarks, g.Changed) && !slices.Contains(ownFlags, name) {
			g.ignore(why, name)
		} else if g.Changed(name) && *g.refusal == nil {
			*g.refusal = fmt.Errorf("--%s has no effect %s", name, why)
		}
	}
}

// ignore gives a notice for those of the flags that were given. It is for flags
// that nixlbench needs and Ferry does not.
func (g givenFlags) ignore(why string, names ...string) {
	for _, name := range names {
		if g.Changed(name) {
			g.Notice("--%s has no effect %s", name, why)
		}
	}
}

// checkMapping refuses --memory mapped in a run that would map nothing.
func checkMapping(memory, op, transport string) error {
	preferred := strings.ToLower(cmp.Or(strings.TrimSpace(transport), strings.TrimSpace(os.Getenv(settings.Transport)), settings.Shm))
	if memory == "mapped" && (!strings.EqualFold(op, "READ") || !strings.HasPrefix(preferred, settings.Shm)) {
		return errors.New("--memory mapped has no effect beyond --memory alloc, except with --op_type READ on shm")
	}
	return nil
}

// fitBlockSizes moves an end of the range that is not given, to fit the other.
func fitBlockSizes(flags *pflag.FlagSet, start, largest *int64) {
	if !flags.Changed("start_block_size") && *largest > 0 {
		*start = min(*start, *largest)
	}
	if !flags.Changed("max_block_size") {
		*largest = max(*largest, *start)
	}
}

func autoUnlessGiven(flags *pflag.FlagSet, name string, value *int64, least int64) error {
	if !flags.Changed(name) {
		*value = bench.Auto
	} else if *value < least {
		return fmt.Errorf("--%s is %d, and must be at least %d", name, *value, least)
	}
	return nil
}
