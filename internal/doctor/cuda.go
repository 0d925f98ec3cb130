package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func (ch *checker) cuda(ctx context.Context) Result {
	devices, err := cuda.Devices()
	if err != nil {
		return absent(err, "For GPU memory, install NVIDIA's driver, and give a container its GPUs (Docker: --gpus all). No toolkit is needed.")
	}
	ch.gpus = devices
	var described []string
	for _, device := range devices {
		name := fmt.Sprintf("GPU %d (%s, %s, at %s)", device.Ordinal, device.Name, humanize.IBytes(uint64(device.Size)), device.BusID)
		switch err := roundTripGPU(ctx, device.Ordinal); {
		case errors.Is(err, ferry.ErrLimit):
			return warning(fmt.Errorf("%s is full: %w", name, err), "Free some of its memory, or leave it out of CUDA_VISIBLE_DEVICES.")
		case err != nil:
			return warning(fmt.Errorf("cannot copy through %s: %w", name, err),
				"See whether nvidia-smi shows it as healthy, and not as another process's alone. Or leave it out of CUDA_VISIBLE_DEVICES.")
		}
		described = append(described, name)
	}
	return works("NVIDIA's driver has %s; on each, %s", strings.Join(described, ", "), verified)
}

func roundTripGPU(ctx context.Context, ordinal int) error {
	agent, err := ferry.NewAgent(agentName, ferry.Config{})
	if err != nil {
		return err
	}
	defer agent.Close()
	region, err := sampleOnGPU(agent, ordinal)
	if err != nil {
		return err
	}
	return errors.Join(roundTrip(ctx, agent, region), region.Close())
}

// sampleOnGPU returns a region of new GPU memory, which it frees when it closes.
func sampleOnGPU(agent *ferry.Agent, ordinal int) (*ferry.Region, error) {
	memory, err := cuda.Alloc(ordinal, sampleSize)
	if err != nil {
		return nil, err
	}
	region, err := agent.Attach(memory)
	if err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return region, nil
}
