package group

import (
	"cmp"
	"log/slog"
	"os"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
)

const defaultTimeout = time.Minute

// Config is one rank's settings for [Join].
type Config struct {
	// Rank is from 0 to Size-1, and Size from 1 to 4,096.
	Rank, Size int
	// Root is where the ranks meet: a host:port of rank 0's, or the absolute path of a Unix socket. Rank 0
	// listens there only while the group forms. With Agent.Directory it may be a name instead, which no other
	// group is using to meet. A group of one needs none.
	Root string
	// Timeout bounds Join, and so is how late the last rank may be. The default is one minute.
	Timeout time.Duration
	// Agent configures the agent that the group makes for itself. More than one rank need a Secret or TLS,
	// to know each other by, unless Root is a name: the directory then holds a secret for them, which admits other
	// hosts only if the directory asks for a login or a certificate. Listen defaults
	// to any port of the address from which this rank reaches rank 0, or of every interface if Interfaces is set and that
	// address is not loopback. The agent itself is not listed.
	Agent ferry.Config
	// Unregistered matters only between ranks that are joined by RDMA NICs. The
	// default allows such buffers.
	Unregistered PinPolicy

	noRoot, noSecret error      // from FromEnv, for the case that the program does not fill the gap
	transports       []string   // from FromEnv
	cacheBounds      reg.Bounds // for tests
}

// FromEnv returns the Rank, Size, Root and Agent.Secret that a launcher has put in the environment: ferry
// run, torchrun, Open MPI's mpirun or Slurm. FERRY_ROOT and FERRY_SECRET override the last two, and supply
// them where the launcher does not. So can the program, before it calls [Join]. FERRY_TRANSPORT, which
// ferry run --transport sets, makes Join choose those of Agent.Transports that it names, in its order.
// FERRY_ENCRYPTION, which is auto, on or off, gives Agent.Encryption. FERRY_PEER_TIMEOUT, such as 30s or 2m,
// gives Agent.PeerTimeout, and FERRY_INTERFACES gives Agent.Interfaces. Unless the root is a Unix socket,
// FERRY_TLS_CA_FILE, FERRY_TLS_CERT_FILE and FERRY_TLS_KEY_FILE give Agent.TLS.
//
// It returns [ferry.ErrNotFound] if there is no launcher.
func FromEnv() (Config, error) {
	p, err := launch.FromEnv(os.Getenv)
	return Config{
		Rank: p.Rank, Size: p.Size, Root: p.Root,
		Agent: ferry.Config{
			Secret: p.Secret, TLS: p.TLS, Encryption: ferry.Encryption(p.Encryption), PeerTimeout: p.PeerTimeout, Interfaces: p.Interfaces,
		},
		noRoot: p.NoRoot, noSecret: p.NoSecret, transports: p.Transports,
	}, failed(err, "find the rank")
}

// bootstrapConfig returns the settings for finding the other ranks.
func (c *Config) bootstrapConfig() (bootstrap.Config, error) {
	m := bootstrap.Config{
		Rank: c.Rank, Size: c.Size, Root: c.Root, Secret: c.Agent.Secret, TLS: c.Agent.TLS,
		Encryption: handshake.Encryption(c.Agent.Encryption), Timeout: cmp.Or(c.Timeout, defaultTimeout),
	}
	if c.Timeout < 0 {
		return m, errs.New(errs.ErrRange, "Config.Timeout is %v, and must not be negative", c.Timeout)
	}
	if c.Agent.Listen == engine.NoListen {
		return m, errs.New(errs.ErrRange, "Config.Agent.Listen is %q, but every rank must listen", engine.NoListen)
	}
	names, err := directory.Behind(c.Agent.Directory)
	if err != nil || names == nil || directory.CheckName(c.Root) != nil {
		return m, cmp.Or(err, c.missingSetting())
	}
	m.Listing = &bootstrap.Listing{
		Directory: names, Listen: c.Agent.Listen, Advertise: c.Agent.Advertise,
		Logger: cmp.Or(c.Agent.Logger, slog.New(slog.DiscardHandler)),
	}
	return m, nil
}

// missingSetting returns what neither the launcher nor the program has
// supplied.
func (c *Config) missingSetting() error {
	if c.Root == "" && c.noRoot != nil {
		return c.noRoot
	}
	if len(c.Agent.Secret) == 0 && c.Agent.TLS == nil {
		return c.noSecret
	}
	return nil
}
