package group

import (
	"os"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/launch"
)

const defaultTimeout = time.Minute

// Config is one rank's settings for [Join].
type Config struct {
	// Rank is from 0 to Size-1, and Size from 1 to 4,096.
	Rank, Size int
	// Root is where the ranks meet: a host:port of rank 0's, or the absolute path of a Unix socket. Rank 0
	// listens there only while the group forms. A group of one needs none.
	Root string
	// Timeout bounds Join, and so is how late the last rank may be. The default is one minute.
	Timeout time.Duration
	// Agent configures the agent that the group makes for itself. More than one rank need a Secret or TLS,
	// to know each other by. Listen defaults to any port of the address from which this rank reaches Root.
	Agent ferry.Config

	noRoot, noSecret error // from FromEnv, for the case that the program does not fill the gap
}

// FromEnv returns the Rank, Size, Root and Agent.Secret that a launcher has put in the environment: ferry
// run, torchrun, Open MPI's mpirun or Slurm. FERRY_ROOT and FERRY_SECRET override the last two, and supply
// them where the launcher does not. So can the program, before it calls [Join].
//
// It returns [ferry.ErrNotFound] if there is no launcher.
func FromEnv() (Config, error) {
	p, err := launch.FromEnv(os.Getenv)
	return Config{
		Rank: p.Rank, Size: p.Size, Root: p.Root, Agent: ferry.Config{Secret: p.Secret},
		noRoot: p.NoRoot, noSecret: p.NoSecret,
	}, failed(err, "find the rank")
}

// gap returns what the launcher has left open, and the program too.
func (c *Config) gap() error {
	if c.Root == "" && c.noRoot != nil {
		return c.noRoot
	}
	if len(c.Agent.Secret) == 0 && c.Agent.TLS == nil {
		return c.noSecret
	}
	return nil
}
