package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// missingBackends are nixlbench's others, with the nearest that Ferry has.
var missingBackends = map[string]string{
	"MOONCAKE": "--backend UCX", "UCCL": "--backend UCX",
	"INFINIA": "--backend OBJ",
}

// backendFlags are --backend, and the flags that belong to some of its values only.
type backendFlags struct {
	backend   string
	randomize string
	seed      uint64
	processes processFlags
	posix     posixFlags
	obj       objFlags
	azure     azureFlags
	gusli     gusliFlags

	// These name the flags of each topic.
	ofMeeting, ofStorage, ofFiles, ofObjects, ofBlobs, ofDevices []string
}

func (b *backendFlags) declareChoice(flags *pflag.FlagSet) {
	flags.StringVar(&b.backend, "backend", "", "UCX for processes, LIBFABRIC for processes by --transport fabric, GPUNETIO for processes through a kernel's ring, POSIX for files, GDS or GDS_MT for files by GPUDirect Storage, HF3FS for files too, GUSLI for block devices, OBJ for objects in S3, or AZURE_BLOB (default: processes)")
	flags.StringVar(&b.processes.transport, "transport", "", settings.TransportUsage)
	flags.StringVar(&b.processes.devices, "device_list", "all", "the NICs of rdma, fabric or ucx, or ID:TYPE:PATH for each device of GUSLI, with commas between")
}

func (b *backendFlags) declare(flags *pflag.FlagSet) {
	b.processes.declareMeeting(flags)
	b.ofMeeting = endTopic(flags, "Across hosts")

	b.posix.declareStorage(flags)
	flags.StringVar(&b.randomize, "randomize_location_mode", "none", "none; blockaligned, the same as --layout scatter; or bytealigned")
	b.ofStorage = endTopic(flags, "Storage")
	flags.Uint64Var(&b.seed, "randomize_location_mode_seed", 0, "chooses where scattered blocks lie (default: random)")
	endTopic(flags, "Storage")

	b.posix.declare(flags)
	b.ofFiles = endTopic(flags, "Files")
	b.gusli.declare(flags)
	b.ofDevices = endTopic(flags, "Files")
	b.obj.declare(flags)
	b.ofObjects = endTopic(flags, "Objects")
	b.azure.declare(flags)
	b.ofBlobs = endTopic(flags, "Objects")
}

func (b *backendFlags) choose() error {
	typed := b.backend
	b.backend = strings.ToUpper(typed)
	if nearest := missingBackends[b.backend]; nearest != "" {
		return fmt.Errorf("--backend is %q, which Ferry lacks; the nearest is %s", typed, nearest)
	}
	if b.backend == "" {
		return nil
	}
	return checkChoice("backend", b.backend)
}

func (b *backendFlags) isStorage() bool {
	return b.isFiles() || b.backend == "GUSLI" || b.backend == "OBJ" || b.backend == "AZURE_BLOB"
}

func (b *backendFlags) isFiles() bool {
	return b.backend == "POSIX" || b.backend == "HF3FS" || b.isGDS()
}

func (b *backendFlags) isGDS() bool { return b.backend == "GDS" || b.backend == "GDS_MT" }

// open returns the back end that the flags describe, and sets what they imply
// in config.
func (b *backendFlags) open(command *cobra.Command, config *copybench.Config, given givenFlags) (copybench.Backend, error) {
	if b.backend != "POSIX" {
		given.noEffect("without --backend POSIX", b.ofFiles...)
	}
	if b.backend != "OBJ" {
		given.noEffect("without --backend OBJ", b.ofObjects...)
	}
	if b.backend != "AZURE_BLOB" {
		given.noEffect("without --backend AZURE_BLOB", b.ofBlobs...)
	}
	if b.backend != "GUSLI" {
		given.noEffect("without --backend GUSLI", b.ofDevices...)
	}
	config.Seed = cmp.Or(b.seed, rand.Uint64())
	if !b.isStorage() {
		given.noEffect("without --backend POSIX or OBJ", b.ofStorage...)
		checkSeed(config, given)
		return b.processes.open(command, b.backend, config, given)
	}

	if given.Changed("transport") {
		return nil, errors.New("--transport is for copies between processes, and cannot go with --backend " + b.backend)
	}
	given.noEffect("on storage, which takes one process", append(b.ofMeeting, "scheme", "mode", "num_target_dev", "target_seg_type")...)
	config.Scheme, config.Mode, config.TargetDevices, config.TargetSegment = "pairwise", "MG", config.InitiatorDevices, "DRAM"
	if err := b.placeBlocks(config, given); err != nil {
		return nil, err
	}
	b.posix.Unaligned = b.randomize == "bytealigned"
	if b.backend == "GUSLI" {
		return b.gusli.devices(b.processes.devices, &b.posix.Files, config, given)
	}
	given.noEffect("on storage, which takes one process", "device_list")
	b.posix.Label, b.posix.GDS = b.backend, b.isGDS()
	if b.isGDS() {
		if config.InitiatorSegment != "VRAM" {
			given.Notice("--backend %s is the same as POSIX without --initiator_seg_type VRAM", b.backend)
		}
	}
	if b.isFiles() {
		return b.posix.files(given)
	}
	if b.posix.Unaligned {
		given.Notice("--randomize_location_mode bytealigned has no effect beyond blockaligned on objects, since each block is a whole one")
	}
	given.noEffect("on objects", "filepath", "filenames", "num_files", "storage_enable_direct")
	if b.backend == "AZURE_BLOB" {
		return b.azure.blobs(given)
	}
	return b.obj.objects(command.Context(), given)
}

func (b *backendFlags) placeBlocks(config *copybench.Config, given givenFlags) error {
	if err := checkChoice("randomize_location_mode", b.randomize); err != nil {
		return err
	}
	if given.Changed("randomize_location_mode") {
		layout := "scatter"
		if b.randomize == "none" {
			layout = "hot"
		}
		if given.Changed("layout") && config.Layout != layout {
			return fmt.Errorf("--randomize_location_mode %s means --layout %s, not %s", b.randomize, layout, config.Layout)
		}
		config.Layout = layout
	}
	checkSeed(config, given)
	return nil
}

func checkSeed(config *copybench.Config, given givenFlags) {
	if config.Layout != "scatter" {
		given.noEffect("unless the blocks are scattered", "randomize_location_mode_seed")
	}
}
