package main

import (
	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/internal/bench/groupbench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// choices are the values that a flag may have, and so what a shell offers after it.
var choices = map[string][]string{
	"backend":                 {"UCX", "LIBFABRIC", "POSIX", "OBJ"},
	"transport":               {settings.Shm, settings.TCP, settings.RDMA, settings.Fabric},
	"op_type":                 bench.Ops,
	"initiator_seg_type":      copybench.Segments,
	"target_seg_type":         copybench.Segments,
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
