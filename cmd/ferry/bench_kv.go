package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/gflags"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/settings"
)

const (
	kvTarget       = "kv-target"
	meetingTimeout = 2 * time.Minute
)

// A kvBench is the subcommand kv.
type kvBench struct {
	config                kvbench.Config
	model, element, trace string
	dryRun                bool
	output
}

func benchKVCommands() []*cobra.Command {
	b := new(kvBench)
	command := &cobra.Command{
		Use:   "kv",
		Short: "Measure the hand-over of a model's KV cache, for one prompt or a trace",
		Long: `Kv starts a second process, so that one is a prefill rank and the other a decode rank. It lays
out their caches as an inference engine does, moves prompts between cold, scattered pages, and
verifies every byte. Pools are scaled to fit the machine.

Under srun, mpirun or ferry run it uses the launcher's ranks, on any hosts: --tp of them for prefill
and then --decode_tp for decode, all at once. With just two ranks it measures one pair.

With --trace, requests arrive at the trace's times, however far behind the transfers are, and
the time that they wait counts in the percentiles.`,
		Example: `  # One prompt: 81,920 pieces of 4 KiB
  ferry bench kv --model llama-3.1-70b --tp 8 --isl 8192

  # Unequal ranks, and a model from Hugging Face
  ferry bench kv --model ./Qwen3-32B/config.json --tp 4 --decode_tp 8 --isl 1k,4k,16k

  # From 8 GPUs of one host to 8 of another
  srun --nodes 2 --ntasks-per-node 8 ferry bench kv --model llama-3.1-70b --tp 8 --memory gpu --transport rdma

  # Mooncake's trace, ten times as fast as it was recorded
  ferry bench kv --model llama-3.1-70b --tp 8 --trace conversation.jsonl --speed 10 --report kv.html`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return b.run(command) },
	}
	b.declare(command)
	return []*cobra.Command{command, followerCommand(kvTarget, kvbench.Follow)}
}

// followerCommand is the hidden command by which a benchmark starts its other ranks.
func followerCommand(name string, follow func(context.Context, star.Config) error) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true,
		RunE: func(command *cobra.Command, _ []string) error {
			signal.Reset() // it has nothing to clean up, so a signal may simply end it
			ranks, err := star.FromEnv(meetingTimeout)
			if err != nil {
				return err
			}
			return follow(command.Context(), ranks)
		},
	}
}

func (b *kvBench) declare(command *cobra.Command) {
	c, flags := &b.config, command.Flags()
	flags.SortFlags = false
	flags.StringVar(&b.model, "model", "", "a Hugging Face config.json, or "+strings.Join(model.Names(), ", "))
	flags.Int64Var(&c.PrefillTP, "tp", 1, "tensor-parallel ranks of prefill, and of decode unless --decode_tp is given")
	flags.Int64Var(&c.DecodeTP, "decode_tp", 0, "tensor-parallel ranks of decode")
	flags.Int64Var(&c.PageTokens, "page_size", 0, "tokens in a page (default: 16, or 64 with latent attention, or 256 with compressed attention)")
	flags.StringVar(&b.element, "kv_cache_dtype", "auto", "auto, which is the model's, or "+strings.Join(model.TypeNames(), ", ")+", in any of vLLM's spellings")
	flags.StringVar(&c.Layout, "kv_layout", "NHD", "NHD: a page is token after token; HND: head after head")
	endTopic(flags, "The cache")

	gflags.CountsVar(flags, &c.Lengths, "isl", []int64{8192}, "`tokens` in the prompt, where 8k is 8,192; several, with commas between, make a row each")
	flags.Int64Var(&c.Iterations, "num_iter", 10, "timed prompts of each length")
	endTopic(flags, "One prompt")

	flags.StringVar(&b.trace, "trace", "", "replay this `FILE` of JSON lines, with timestamp in ms and input_length")
	flags.Float64Var(&c.Speed, "speed", 1, "how many times faster than the trace's own time")
	flags.Int64Var(&c.Depth, "pipeline_depth", 16, "requests of the trace in flight; the others queue")
	endTopic(flags, "A trace")

	flags.StringVar(&c.Op, "op_type", "READ", "READ: decode reads from prefill; WRITE: prefill writes to decode")
	flags.StringVar(&c.Transport, "transport", "", settings.TransportUsage)
	flags.StringVar(&c.Memory, "memory", "register", memoryUsage+"; gpu: each rank's own GPU")
	flags.StringVar(&c.Share, "share", "pool", "pool: the target shares each region once; request: it shares each prompt's pages, from exposed pools")
	gflags.SizeVar(flags, &c.PoolSize, "total_buffer_size", 0, "size of the larger pool (default: two of the longest prompt, and at least 1 GiB, if they fit)")
	flags.BoolVar(&c.Check, "check_consistency", true, "verify every byte; turn off with --nocheck_consistency")
	flags.BoolVar(&b.dryRun, "dry_run", false, "print the shape and the pools, and move nothing")
	b.output.declare(command)
	endTopic(flags, "The run")

	for name, values := range map[string][]string{"memory": kvbench.Memories, "share": kvbench.Shares} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	offerChoices(command)
	_ = command.RegisterFlagCompletionFunc("model", cobra.FixedCompletions(model.Names(), cobra.ShellCompDirectiveDefault))
}

// resolve fills in what depends on other flags, and refuses those that would
// have no effect.
func (b *kvBench) resolve(flags *pflag.FlagSet) (err error) {
	c := &b.config
	if b.model == "" {
		return errors.New("--model is needed: a config.json, or one of " + strings.Join(model.Names(), ", "))
	}
	unused, when := []string{"speed", "pipeline_depth"}, "without --trace"
	if flags.Changed("trace") {
		unused, when, c.Lengths = []string{"isl", "num_iter"}, "with --trace", nil
	}
	for _, name := range unused {
		if flags.Changed(name) {
			return fmt.Errorf("--%s has no effect %s", name, when)
		}
	}
	if b.dryRun && (b.format != "text" || b.reportPath != "") {
		return errors.New("--dry_run has no rows for --format or --report")
	}
	if !flags.Changed("decode_tp") {
		c.DecodeTP = c.PrefillTP
	}
	c.Model, err = model.Find(b.model)
	if err != nil {
		return err
	}
	return cmp.Or(
		c.Model.SetType(cmp.Or(b.element, "auto")),
		checkMapping(c.Memory, c.Op, c.Transport),
		autoUnlessGiven(flags, "page_size", &c.PageTokens, 1),
		autoUnlessGiven(flags, "total_buffer_size", &c.PoolSize, 1),
	)
}

func (b *kvBench) run(command *cobra.Command) error {
	if err := b.resolve(command.Flags()); err != nil {
		return err
	}
	ctx := command.Context()
	if !hasOtherRanks() {
		return b.measure(command, kvbench.NewPlan, nil)
	}
	ranks, err := star.FromEnv(meetingTimeout)
	if err != nil {
		return err
	}
	if ranks.Rank > 0 {
		return kvbench.Follow(ctx, ranks)
	}
	fmt.Fprintf(command.ErrOrStderr(), "This is rank 0 of %d, waiting up to %v for the others\n", ranks.Size, meetingTimeout)
	job, err := kvbench.Lead(ctx, ranks)
	if err != nil {
		return err
	}
	defer job.Close()
	return b.measure(command, func(c kvbench.Config) (*kvbench.Plan, error) { return job.Plan(ctx, c) }, job)
}

// measure starts a second process if there is no job.
func (b *kvBench) measure(command *cobra.Command, newPlan func(kvbench.Config) (*kvbench.Plan, error), job *kvbench.Job) (err error) {
	if err := b.open(command.OutOrStdout()); err != nil {
		return err
	}
	if command.Flags().Changed("trace") {
		b.config.Trace, err = kvbench.ReadTrace(command.Context(), b.trace)
		if err != nil {
			return err
		}
		defer b.config.Trace.Close()
	}
	plan, err := newPlan(b.config)
	if err != nil {
		return err
	}
	summary := command.OutOrStdout()
	if b.encode != nil {
		summary = command.ErrOrStderr()
	}
	if err := printLines(summary, append(plan.Describe(), "")); err != nil || b.dryRun {
		return err
	}
	if job == nil {
		job, err = spawnKVTarget(command)
		if err != nil {
			return err
		}
		defer job.Close()
	}
	return b.printRows(command, plan, job)
}

func spawnKVTarget(command *cobra.Command) (*kvbench.Job, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	target := exec.Command(self, "bench", kvTarget)
	target.Stderr = command.ErrOrStderr()
	return kvbench.Spawn(command.Context(), target, meetingTimeout)
}

func (b *kvBench) printRows(command *cobra.Command, plan *kvbench.Plan, job *kvbench.Job) error {
	notices := bench.NewNotices(command.ErrOrStderr())
	notices.Status("Filling the pools")
	defer notices.Status("")
	progress := func(done int64) { notices.Status(fmt.Sprintf("%d of %d requests", done, plan.Requests())) }

	var rows []kvbench.Row
	err := plan.Run(command.Context(), job, progress, func(row kvbench.Row) error {
		notices.Status("")
		row.Command = typedCommand()
		notices.Fallback(row.Fallback)
		notices.Encryption(row.Path, row.Encrypted)
		rows = append(rows, row)
		if b.encode != nil {
			return b.encode(row)
		}
		return printLines(command.OutOrStdout(), strings.Split(row.Text(len(rows) == 1), "\n"))
	})
	if err != nil {
		return err
	}
	return saveReport(&b.output, rows)
}
