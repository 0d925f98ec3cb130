package main

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
)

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
	{why: "copies are always started by the host", switches: "use_device_api"},
	{why: "Ferry lacks GDS", numbers: "gds_batch_pool_size gds_batch_limit gds_mt_num_threads"},
	{why: "Ferry lacks GPUNETIO", texts: "gpunetio_device_list gpunetio_oob_list"},
	{why: "Ferry lacks HF3FS", numbers: "hf3fs_iopool_size"},
	{why: "Ferry lacks INFINIA", texts: "infinia_config_file"},
	{why: "Ferry lacks AZURE_BLOB", texts: "azure_blob_account_url azure_blob_container_name azure_blob_connection_string"},
	{
		why: "Ferry lacks GUSLI", switches: "gusli_try_use_uring", numbers: "gusli_max_simultaneous_requests",
		texts: "gusli_client_name gusli_config_file gusli_device_byte_offsets gusli_device_security",
	},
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
		return errors.New("--use_device_api asks for copies that a GPU's kernel starts, which Ferry lacks")
	}
	for _, ignored := range ignoredFlags {
		given.ignore("here: "+ignored.why, strings.Fields(ignored.switches+" "+ignored.numbers+" "+ignored.texts)...)
	}
	return nil
}
