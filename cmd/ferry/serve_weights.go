package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/s3"
	"github.com/ferry-xfer/ferry/weights"
	"github.com/ferry-xfer/ferry/weights/safetensors"
)

// publish is serve --weights. It lends the checkpoint as step 0, until ctx ends.
func (s *service) publish(ctx context.Context, agent *ferry.Agent, announce func(what string) (string, error), out, notices io.Writer) error {
	fmt.Fprintln(notices, "Loading the checkpoint.")
	checkpoint, err := safetensors.Load(ctx, agent, s.dir, s3.Config{})
	isLoaded := err == nil
	if errors.Is(err, safetensors.ErrTooLarge) {
		if strings.Contains(s.dir, "://") {
			return fmt.Errorf("%w; copy it to a disk with ferry cp, and serve that", err)
		}
		fmt.Fprintln(notices, "It does not fit in memory, and is served from its files. They must not change.")
		checkpoint, err = safetensors.Open(ctx, agent, s.dir, s3.Config{})
	}
	if err != nil {
		return err
	}
	defer checkpoint.Close() //nolint:errcheck // it is only read

	model, config := checkpoint.Model(), weights.PublisherConfig{Mappable: isLoaded}
	for _, shard := range model.Shards {
		config.Frozen = append(config.Frozen, shard.Name)
	}
	// The tensors are too many ranges for a remote key each. Exposing gives away nothing that a subscriber may not read.
	for _, buffer := range model.Buffers {
		if err := buffer.Expose(); err != nil {
			fmt.Fprintf(notices, "Reads by RDMA will not be zero-copy: %v.\n", err)
			break
		}
	}
	publisher, err := weights.NewPublisher(agent, s.weights, model, config)
	if err != nil {
		return err
	}
	defer publisher.Close() //nolint:errcheck // it cannot fail
	if _, err := publisher.Publish(ctx, 0); err != nil {
		return err
	}
	seed, err := announce(fmt.Sprintf("Publishing %q, %d tensors of %s in all,", s.weights, len(model.Shards), humanize.IBytes(uint64(checkpoint.Size()))))
	if err != nil {
		return err
	}
	fmt.Fprintln(notices, "Subscribers find it by this seed:")
	if _, err := fmt.Fprintln(out, seed); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
