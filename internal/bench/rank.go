package bench

import (
	"errors"
	"fmt"
	"os"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// Capacity returns the host memory that this process may use. If --memory is [GPUMemory] it also returns the GPUs that
// the process sees, of which there must be one.
func Capacity(memory string) (size int64, gpus []cuda.Device, err error) {
	size, err = PhysicalMemory()
	if err != nil {
		return 0, nil, fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	if memory == GPUMemory {
		gpus, err = cuda.Devices()
		if err == nil && len(gpus) == 0 {
			err = errors.New("there is no GPU")
		}
		if err != nil {
			return 0, nil, fmt.Errorf("--memory %s: %w", GPUMemory, err)
		}
	}
	return min(size, cgroup.Memory(os.DirFS("/"))), gpus, nil
}

// NewRankAgent starts the agent of one of a job's ranks. If all are on one host, it stays on loopback.
func NewRankAgent(rank int, transport string, oneHost bool) (*ferry.Agent, error) {
	config, err := rankConfig(transport, oneHost)
	if err != nil {
		return nil, err
	}
	agent, err := ferry.NewAgent(fmt.Sprint("rank ", rank), config)
	if err != nil {
		return nil, settings.Blame(err, settings.Listen)
	}
	return agent, nil
}

func rankConfig(transport string, oneHost bool) (ferry.Config, error) {
	if oneHost {
		return settings.Paths(transport, os.Getenv)
	}
	env, err := settings.ReadWith(transport, os.Getenv)
	if err != nil {
		return ferry.Config{}, err
	}
	return env.AnyPort(os.Stderr)
}
