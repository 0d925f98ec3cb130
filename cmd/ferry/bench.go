package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/internal/bench/gflags"
)

// A copyBench is bench without a subcommand.
type copyBench struct {
	config    copybench.Config
	backend   backendFlags
	hugePages bool
	output    output
}

func benchCommand() *cobra.Command {
	b := new(copyBench)
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure copies to other processes, files or objects, or messages and collectives",
		Long: `Bench copies blocks to or from a target, verifies the bytes and prints a row for each block size
and batch size. The target is a process that it starts, one on another host, files or objects.
It takes nixlbench's flags and configuration files, and its table begins with nixlbench's columns.

A size is in bytes, or has a unit: 4K and 4KiB are 4,096, and 4KB is 4,000. A GB is 10^9 bytes.`,
		Example: `  ferry bench
  ferry bench --transport tcp --op_type READ --format json

  # One prompt's KV cache: 81,920 cold blocks of 4 KiB, beside a plain copy
  ferry bench --layout scatter --max_block_size 4KiB --start_batch_size 81920 --baseline

  # GPU to GPU over RDMA: run this on both hosts
  ferry bench --etcd_endpoints etcd-0:2379 --transport rdma --initiator_seg_type VRAM --target_seg_type VRAM

  # Two hosts without etcd: run this on both, with the address of one
  ferry bench --runtime_type ASIO --asio_address 10.0.0.1

  # Four processes that write to one
  ferry bench --scheme manytoone --num_initiator_dev 4 --max_block_size 1M

  # Direct reads from the disk under /mnt/scratch, beside fio
  ferry bench --backend POSIX --filepath /mnt/scratch --storage_enable_direct --op_type READ \
    --layout scatter --max_block_size 1M --start_batch_size 64 --baseline`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return b.run(command) },
	}
	b.declare(command)
	offerChoices(command)
	showTopicsInHelp(command)
	command.AddCommand(groupBenchCommands()...)
	command.AddCommand(benchKVCommands()...)
	command.AddCommand(append(benchWeightsCommands(), benchCompareCommand())...)
	return command
}

func (b *copyBench) declare(command *cobra.Command) {
	c, flags := &b.config, command.Flags()
	flags.SortFlags = false
	flags.String("config_file", "", "TOML `FILE` whose keys are these flags; the command line beats it")
	_ = command.MarkFlagFilename("config_file")
	b.backend.declareChoice(flags)
	flags.StringVar(&c.Op, "op_type", "WRITE", "WRITE to the target, or READ from it")
	flags.BoolVar(&c.Check, "check_consistency", true, "verify the bytes after each round; turn off with --nocheck_consistency")
	flags.BoolVar(&c.Baseline, "baseline", false, "also measure the plainest way to do the same work, and give the ratio")
	b.output.declare(command)
	endTopic(flags, "The run")

	gflags.SizeVar(flags, &c.StartBlock, "start_block_size", 4096, "first block size, which doubles for each row")
	gflags.SizeVar(flags, &c.MaxBlock, "max_block_size", 64<<20, "largest block size")
	flags.Int64Var(&c.StartBatch, "start_batch_size", 1, "first number of blocks in a request, which doubles too")
	flags.Int64Var(&c.MaxBatch, "max_batch_size", 1, "largest number of blocks in a request")
	flags.Int64Var(&c.Iterations, "num_iter", 0, "timed requests for each row and initiator, over all its threads (default: about half a second's worth)")
	flags.Int64Var(&c.Warmup, "warmup_iter", 0, "untimed requests before each row (default: 1000, or 8 for objects, or fewer to stay within 256 MiB)")
	flags.Int64Var(&c.LargeDivisor, "large_blk_iter_ftr", 1, "what those two are divided by, for blocks of more than 1 MiB")
	endTopic(flags, "The sweep")

	flags.Int64Var(&c.Threads, "num_threads", 1, "goroutines that start requests")
	flags.Int64Var(&c.Depth, "pipeline_depth", 1, "requests that each keeps in flight")
	flags.BoolVar(&c.Recreate, "recreate_xfer", false, "prepare a new request for each iteration")
	flags.BoolVar(&c.Reregister, "reregister_mem", false, "register its local memory anew too")
	flags.BoolVar(&c.Notify, "notify", false, "end each request with a notification, which the target reads")
	endTopic(flags, "Requests")

	flags.StringVar(&c.InitiatorSegment, "initiator_seg_type", "DRAM", "where the initiator's pool is: DRAM, or VRAM of an NVIDIA GPU")
	flags.StringVar(&c.TargetSegment, "target_seg_type", "DRAM", "where the target's pool is")
	flags.StringVar(&c.Layout, "layout", "hot", "hot: the same adjacent blocks each time; scatter: cold blocks from all over the pool")
	flags.StringVar(&c.Memory, "memory", "register", memoryUsage)
	flags.BoolVar(&b.hugePages, "use_hugepages", false, "the same as --memory alloc")
	gflags.SizeVar(flags, &c.TotalSize, "total_buffer_size", 0, "size of a process's pools (default: what the sweep needs, and at least 1 GiB to scatter over, or 256 MiB for storage)")
	endTopic(flags, "Memory")

	flags.StringVar(&c.Scheme, "scheme", "pairwise", "which devices are joined: pairwise, manytoone, onetomany or tp")
	flags.StringVar(&c.Mode, "mode", "SG", "SG: a process for each device; MG: a process for each side")
	flags.Int64Var(&c.InitiatorDevices, "num_initiator_dev", 1, "the initiators' GPUs, or pools of DRAM")
	flags.Int64Var(&c.TargetDevices, "num_target_dev", 1, "the targets'")
	endTopic(flags, "Several devices")

	b.backend.declare(flags)
	declareIgnoredFlags(flags)
}

func (b *copyBench) run(command *cobra.Command) error {
	flags := command.Flags()
	fromFile, err := gflags.Load(flags, "config_file")
	if err != nil {
		return err
	}
	if err := b.output.open(command.OutOrStdout()); err != nil {
		return err
	}
	report := copybench.NewReporter(command.OutOrStdout(), command.ErrOrStderr())
	report.Command = typedCommand(fromFile...)
	if b.output.encode != nil {
		report.Format = func(row copybench.Row) error { return b.output.encode(row) }
	}
	given := givenFlags{flags, report.Notices, new(error)}
	if err := cmp.Or(b.backend.choose(), checkIgnoredFlags(given), fillInDefaults(&b.config, flags), b.resolveMemory(given)); err != nil {
		return err
	}
	if b.config.Notify && b.backend.isStorage() {
		return errors.New("--notify needs another process to notify, and storage has none")
	}
	if fromFile == nil {
		given.ignore("here: the file sets nothing that the command line has not", "config_file")
	}
	if b.config.Iterations == bench.Auto && b.config.Warmup == bench.Auto {
		given.ignore("without --num_iter or --warmup_iter: a row then takes about half a second at any size", "large_blk_iter_ftr")
	}
	if b.config.Reregister && !b.config.Recreate {
		given.noEffect("with --reregister_mem, which prepares each request anew", "recreate_xfer")
	}
	target, err := b.backend.open(command, &b.config, given)
	if err := cmp.Or(err, *given.refusal); err != nil {
		return err
	}
	ignored := make(chan os.Signal, 1)
	signal.Notify(ignored, syscall.SIGPIPE) // or a closed pipe would end the run before it could clean up
	defer signal.Stop(ignored)
	if err := copybench.Run(command.Context(), b.config, target, report); err != nil || report.Rows() == nil { // only rank 0 has any
		return err
	}
	return saveReport(&b.output, report.Rows())
}

const memoryUsage = "register: the caller's own memory; alloc: Ferry's, on huge pages; mapped: that, with shares that readers may map"

func (b *copyBench) resolveMemory(given givenFlags) error {
	c := &b.config
	if b.hugePages {
		if !given.Changed("memory") {
			c.Memory = "alloc"
		} else if c.Memory == "register" {
			return fmt.Errorf("--use_hugepages means --memory alloc, not %s", c.Memory)
		}
	}
	if strings.EqualFold(c.InitiatorSegment, "VRAM") && (strings.EqualFold(c.TargetSegment, "VRAM") || b.backend.isStorage()) {
		given.noEffect("on VRAM", "memory", "use_hugepages")
		return nil
	}
	if c.Memory == "mapped" && (b.backend.isStorage() || strings.EqualFold(c.TargetSegment, "VRAM")) {
		return errors.New("--memory mapped has no effect beyond --memory alloc, unless the target is a process with DRAM")
	}
	return checkMapping(c.Memory, c.Op, b.backend.processes.transport)
}

// fillInDefaults sets the defaults that depend on other flags, or on the run.
func fillInDefaults(c *copybench.Config, flags *pflag.FlagSet) error {
	fitBlockSizes(flags, &c.StartBlock, &c.MaxBlock)
	if !flags.Changed("max_batch_size") {
		c.MaxBatch = max(c.MaxBatch, c.StartBatch)
	}
	return cmp.Or(
		autoUnlessGiven(flags, "num_iter", &c.Iterations, 1),
		autoUnlessGiven(flags, "warmup_iter", &c.Warmup, 0),
		autoUnlessGiven(flags, "total_buffer_size", &c.TotalSize, 1),
	)
}
