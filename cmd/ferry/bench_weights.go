package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/gflags"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/bench/weightbench"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/settings"
)

const (
	weightsRank = "weights-rank"
	// maxOwnRanks keeps a mistyped count from filling a host with processes.
	maxOwnRanks = 256
)

// A weightsBench is the subcommand weights.
type weightsBench struct {
	config weightbench.Config
	model  string
	output
}

func benchWeightsCommands() []*cobra.Command {
	b := new(weightsBench)
	command := &cobra.Command{
		Use:   "weights",
		Short: "Measure an update of a model's weights, from a trainer to its servers",
		Long: `Weights starts a process for each of a trainer's ranks, and for each rank of each receiver. The
trainer changes every weight and publishes a version, and the receivers fetch it in their own
sharding. An update lasts until all have it, and then every byte is verified. The model is scaled
down to fit the machine.

Under srun, mpirun or ferry run it uses the launcher's ranks, on any hosts: --tp of them for the
trainer, and then --receiver_tp for each receiver.`,
		Example: `  # From 2 ranks to 4 servers of 3 ranks each
  ferry bench weights --model llama-3.1-8b --tp 2 --receiver_tp 3 --receivers 4 --max_bytes 512M

  # From FSDP on one host to tensor parallelism on four others
  srun --nodes 5 --ntasks-per-node 8 ferry bench weights --model llama-3.1-70b --tp 8 --sharding rows \
    --receiver_sharding tp --receivers 4 --memory gpu --transport rdma`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return b.run(command) },
	}
	b.declare(command)
	return []*cobra.Command{command, followerCommand(weightsRank, weightbench.Follow)}
}

func (b *weightsBench) declare(command *cobra.Command) {
	c, flags := &b.config, command.Flags()
	flags.SortFlags = false
	flags.StringVar(&b.model, "model", "", "a Hugging Face config.json, or "+strings.Join(model.Names(), ", "))
	gflags.SizeVar(flags, &c.MaxBytes, "max_bytes", 0, "scale the model down to this size (default: so that all copies take a quarter of the memory)")
	endTopic(flags, "The model")

	flags.Int64Var(&c.TP, "tp", 1, "the trainer's ranks")
	flags.Int64Var(&c.ReceiverTP, "receiver_tp", 0, "each receiver's ranks (default: --tp)")
	flags.Int64Var(&c.Receivers, "receivers", 1, "replicas of the server")
	flags.StringVar(&c.Sharding, "sharding", "tp", "the trainer's: tp, as in Megatron and vLLM; rows of every tensor, as in FSDP2; or columns")
	flags.StringVar(&c.ReceiverSharding, "receiver_sharding", "", "the receivers' (default: --sharding)")
	endTopic(flags, "The ranks")

	flags.Int64Var(&c.Iterations, "num_iter", 5, "timed updates")
	flags.StringVar(&c.Transport, "transport", "", settings.TransportUsage)
	flags.StringVar(&c.Memory, "memory", "register", memoryUsage+"; gpu: each rank's own GPU")
	flags.BoolVar(&c.Spare, "spare", false, "fetch into a second copy, and not in place")
	b.output.declare(command)
	endTopic(flags, "The run")

	_ = command.RegisterFlagCompletionFunc("memory", cobra.FixedCompletions(weightbench.Memories, cobra.ShellCompDirectiveNoFileComp))
	offerChoices(command)
	_ = command.RegisterFlagCompletionFunc("model", cobra.FixedCompletions(model.Names(), cobra.ShellCompDirectiveDefault))
}

// resolve fills in what depends on other flags, and refuses what it can before any process starts.
func (b *weightsBench) resolve(flags *pflag.FlagSet) (err error) {
	c := &b.config
	if b.model == "" {
		return errors.New("--model is needed: a config.json, or one of " + strings.Join(model.Names(), ", "))
	}
	if !flags.Changed("receiver_tp") {
		c.ReceiverTP = c.TP
	}
	c.ReceiverSharding = cmp.Or(c.ReceiverSharding, c.Sharding)
	c.Model, err = model.Find(b.model)
	_, badSetting := settings.Paths(c.Transport, os.Getenv)
	return cmp.Or(err, c.Check(), badSetting, checkMapping(c.Memory, "READ", c.Transport), autoUnlessGiven(flags, "max_bytes", &c.MaxBytes, 1))
}

func (b *weightsBench) run(command *cobra.Command) error {
	if err := b.resolve(command.Flags()); err != nil {
		return err
	}
	if !hasOtherRanks() {
		return b.measure(command, func() (*weightbench.Job, error) { return b.spawn(command) })
	}
	ranks, err := star.FromEnv(meetingTimeout)
	if err != nil {
		return err
	}
	if ranks.Rank > 0 {
		return weightbench.Follow(command.Context(), ranks)
	}
	return b.measure(command, func() (*weightbench.Job, error) {
		fmt.Fprintf(command.ErrOrStderr(), "This is rank 0 of %d, waiting up to %v for the others\n", ranks.Size, meetingTimeout)
		return weightbench.Lead(command.Context(), ranks)
	})
}

func (b *weightsBench) spawn(command *cobra.Command) (*weightbench.Job, error) {
	if ranks := b.config.Ranks(); ranks > maxOwnRanks {
		return nil, fmt.Errorf("that is %d processes, and bench starts at most %d: put a launcher in front", ranks, maxOwnRanks)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	others := make([]*exec.Cmd, b.config.Ranks()-1)
	for i := range others {
		others[i] = exec.Command(self, "bench", weightsRank)
		others[i].Stderr = command.ErrOrStderr()
	}
	return weightbench.Spawn(command.Context(), others, meetingTimeout)
}

func (b *weightsBench) measure(command *cobra.Command, start func() (*weightbench.Job, error)) error {
	ctx, out := command.Context(), command.OutOrStdout()
	if err := b.open(out); err != nil {
		return err
	}
	job, err := start()
	if err != nil {
		return err
	}
	defer job.Close()
	plan, err := job.Plan(ctx, b.config)
	if err != nil {
		return err
	}
	summary := out
	if b.encode != nil {
		summary = command.ErrOrStderr()
	}
	if err := printLines(summary, append(plan.Describe(), "")); err != nil {
		return err
	}

	notices := bench.NewNotices(command.ErrOrStderr())
	row, err := job.Run(ctx, plan, notices.Status)
	notices.Status("")
	if err != nil {
		return err
	}
	row.Command = typedCommand()
	notices.Fallback(row.Fallback)
	notices.Encryption(row.Path, row.Encrypted)
	if b.encode != nil {
		err = b.encode(row)
	} else {
		err = printLines(out, row.Text())
	}
	if err != nil {
		return err
	}
	return saveReport(&b.output, []weightbench.Row{row})
}
