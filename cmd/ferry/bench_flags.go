package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/internal/bench/groupbench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/bench/weightbench"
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

// choices are the values that a flag may have, and so what a shell offers after it.
var choices = map[string][]string{
	"backend":                 {"UCX", "LIBFABRIC", "GPUNETIO", "POSIX", "GDS", "GDS_MT", "HF3FS", "GUSLI", "OBJ", "AZURE_BLOB"},
	"transport":               {settings.Shm, settings.TCP, settings.RDMA, settings.Fabric, settings.UCX},
	"op_type":                 bench.Ops,
	"initiator_seg_type":      copybench.Segments,
	"target_seg_type":         copybench.Segments,
	"sharding":                weightbench.Shardings,
	"receiver_sharding":       weightbench.Shardings,
	"layout":                  copybench.Layouts,
	"memory":                  bench.Memories,
	"scheme":                  copybench.Schemes,
	"mode":                    copybench.Modes,
	"runtime_type":            {"ETCD", "ASIO"},
	"randomize_location_mode": {"none", "blockaligned", "bytealigned"},
	"posix_api_type":          {"URING", "AIO", "POSIXAIO"},
	"obj_scheme":              {"http", "https"},
	"obj_req_checksum":        {"supported", "required"},
	"kv_cache_dtype":          append(model.TypeNames(), "auto"),
	"kv_layout":               kvbench.Layouts,
	"op":                      groupbench.OpNames(),
	"type":                    groupbench.TypeNames(),
}

func checkChoice(flag, value string) error { return bench.OneOf(flag, value, choices[flag]...) }

func offerChoices(command *cobra.Command) {
	for name, values := range choices {
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // it may lack the flag
	}
}

// ignoredFlags are nixlbench's that have nothing to set here. They keep their
// types, so that a bad value is still caught.
var ignoredFlags = []struct {
	why                      string
	switches, numbers, texts string
}{
	{why: "an agent always makes progress by itself", switches: "enable_pt", numbers: "progress_threads"},
	{why: "every request is prepared, and adjacent blocks are always joined", switches: "prepared_xfer"},
	{why: "VRAM is always an ordinary allocation", switches: "enable_vmm"},
	{why: "Ferry has one kind of worker", texts: "worker_type"},
	{why: "the benchmark launches no kernel", switches: "use_device_api"},
	{why: "Ferry sizes its own batches for cuFile", numbers: "gds_batch_pool_size gds_batch_limit gds_mt_num_threads"},
	{why: "GPUNETIO uses a CPU proxy, and not DOCA", texts: "gpunetio_device_list gpunetio_oob_list"},
	{why: "Ferry lacks 3FS's user-space I/O", numbers: "hf3fs_iopool_size"},
	{why: "Ferry lacks INFINIA", texts: "infinia_config_file"},
	{why: "--device_list chooses GUSLI's devices, and how to reach them", switches: "gusli_try_use_uring", texts: "gusli_config_file"},
}

func declareIgnoredFlags(flags *pflag.FlagSet) {
	for _, ignored := range ignoredFlags {
		for name := range strings.FieldsSeq(ignored.switches) {
			flags.Bool(name, false, ignored.why)
		}
		for name := range strings.FieldsSeq(ignored.numbers) {
			flags.Int64(name, 0, ignored.why)
		}
		for name := range strings.FieldsSeq(ignored.texts) {
			flags.String(name, "", ignored.why)
		}
	}
	endTopic(flags, "Accepted from nixlbench, with no effect")
}

// checkIgnoredFlags refuses the values that would measure something else
// altogether, and gives a notice for the rest.
func checkIgnoredFlags(given givenFlags) error {
	switch worker := strings.ToLower(given.Lookup("worker_type").Value.String()); {
	case worker == "nvshmem":
		return errors.New("--worker_type is nvshmem, which Ferry lacks")
	case worker != "" && worker != "nixl":
		return bench.OneOf("worker_type", worker, "nixl")
	case given.Lookup("use_device_api").Value.String() == "true":
		return errors.New("--use_device_api asks for copies that a GPU's kernel starts, and the benchmark launches none; the nearest is --backend GPUNETIO")
	}
	for _, ignored := range ignoredFlags {
		given.ignore("here: "+ignored.why, strings.Fields(ignored.switches+" "+ignored.numbers+" "+ignored.texts)...)
	}
	return nil
}
