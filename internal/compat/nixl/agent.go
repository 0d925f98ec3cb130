// Package nixl is the part of the Python package nixl that is not Python. It has NIXL's metadata, transfers,
// notifications and storage back ends. Package addr resolves its addresses.
package nixl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// flushTimeout bounds how long Close waits for notifications in flight.
const flushTimeout = 2 * time.Second

// defaultPeerTimeout survives a stall of two minutes, since inference engines have their own deadlines. It still
// detects a silent peer before SGLang times a transfer out, at five minutes.
const defaultPeerTimeout = 150 * time.Second

var errClosed = errs.New(errs.ErrClosed, "the agent has been closed")

// warnOfUCX is for the process, in which an engine may start many agents.
var warnOfUCX sync.Once

// NoListener is the ListenPort of an agent that does not serve its metadata by address.
const NoListener = -1

// Options are the parts of NIXL's agent configuration that have an effect.
type Options struct {
	Name string
	// Backend is NIXL's name for the first back end. It chooses the transports, unless the environment does.
	Backend string
	// Networked says that this back end reaches other agents. If not, the agent listens only once Listen is called.
	Networked  bool
	ListenPort int
	Getenv     func(string) string
	Log        io.Writer
}

// An Agent implements a nixlAgent. Its methods are safe for concurrent use.
type Agent struct {
	public       *ferry.Agent
	engine       *engine.Agent
	config       ferry.Config
	log          *slog.Logger
	directory    io.Closer // or nil
	replaceAfter time.Duration
	local        *addr.Registry
	paths        pathReader
	inbox        inbox
	fallbacks    addr.Reasons // of transfers
	// postWaitsResume is when, by [clock.Now], a post may wait for its transfer again.
	postWaitsResume atomic.Int64

	ctx       context.Context // cancelled by Close
	cancel    context.CancelFunc
	workers   sync.WaitGroup // added to under mu
	closeOnce sync.Once

	mu      sync.Mutex
	remotes map[string]*remote
	// outboxes outlast the removal of an agent, which often comes right after the last notification to it.
	outboxes map[*engine.Peer]*outbox
	bucket   bucket
	// Metadata goes by name or by address. The first is nil without a directory, and the second until it is needed.
	byName, byAddress *exchange
}

// New starts an agent.
func New(options Options) (*Agent, error) {
	environment, ignored := options.environment()
	s, err := settings.Read(environment)
	if err != nil {
		return nil, err
	}
	a := newAgent(options.Name, s.Server(options.Log))
	if len(ignored) > 0 {
		warnOfUCX.Do(func() { a.log.Warn("some of UCX's settings are ignored", "settings", strings.Join(ignored, "; ")) })
	}
	if err := a.start(options, s); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func newAgent(name string, config ferry.Config) *Agent {
	a := &Agent{config: config, remotes: make(map[string]*remote), inbox: inbox{limit: inboxLimit}}
	a.outboxes, a.replaceAfter = make(map[*engine.Peer]*outbox), defaultReplaceAfter
	a.log = config.Logger.With("agent", name)
	a.ctx, a.cancel = context.WithCancel(context.Background())
	return a
}

func (a *Agent) start(options Options, s *settings.Settings) error {
	if s.Endpoints() != "" {
		directory, err := s.OpenDirectory(a.ctx)
		if err != nil {
			return err
		}
		a.config.Directory, a.directory = directory, directory
	}
	config := a.config
	if !options.Networked {
		config.Listen = engine.NoListen
	}
	public, err := ferry.NewAgent(options.Name, config)
	if err != nil {
		return settings.Blame(err, settings.Listen)
	}
	a.public, a.engine = public, hook.Follow(public)
	// GPUs of one host map each other unasked, as with UCX, unless the user has asked for a network alone.
	a.local, err = addr.NewRegistry(a.engine, a.openStore, slices.Contains(s.TransportNames(), settings.Shm), a.log)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.workers.Go(a.drainLoop)
	if a.directory != nil {
		a.byName = a.newExchange(a.engine, servesPublished)
	}
	if options.ListenPort != NoListener {
		a.byAddress, err = a.startListener(options.ListenPort)
	}
	return err
}

// Listen lets other agents connect, if they cannot yet.
func (a *Agent) Listen() error {
	return settings.Blame(a.engine.Listen(a.config.Listen), settings.Listen)
}

// BackendDefaults returns the values of Ferry's variables that stand for one of NIXL's back ends. It says which of
// UCX's variables it has ignored.
func BackendDefaults(backend string, getenv func(name string) string) (defaults map[string]string, ignored []string) {
	defaults = map[string]string{settings.Transport: "shm,tcp"}
	switch strings.ToUpper(backend) {
	case "UCX":
		return settings.FromUCX(getenv, settings.Sysfs, netwatch.Interfaces())
	case "MOONCAKE", "UCCL", "GPUNETIO":
		defaults[settings.Transport] = settings.HostTransports(settings.Sysfs)
	case "LIBFABRIC":
		defaults[settings.Transport] = "shm,fabric,tcp"
	}
	return defaults, nil
}

// environment gives Ferry's variables the defaults that NIXL's users expect. It says which of UCX's it has ignored.
func (o Options) environment() (getenv func(name string) string, ignored []string) {
	get := func(name string) string { return strings.TrimSpace(o.Getenv(name)) }
	defaults, ignored := BackendDefaults(o.Backend, o.Getenv)
	defaults[settings.Listen], defaults[settings.PeerTimeout] = ":0", defaultPeerTimeout.String()
	defaults[settings.EtcdEndpoints] = get("NIXL_ETCD_ENDPOINTS")
	if cmp.Or(get(settings.EtcdEndpoints), get("NIXL_ETCD_ENDPOINTS")) != "" {
		defaults[settings.EtcdPrefix] = get("NIXL_ETCD_NAMESPACE")
	}
	return settings.WithDefaults(o.Getenv, defaults), ignored
}

// Close gives notifications a moment to leave, and then closes everything. Nothing touches registered memory afterwards.
func (a *Agent) Close() (err error) {
	a.closeOnce.Do(func() {
		a.flush()
		a.mu.Lock()
		a.cancel()
		listener, bucket := a.byAddress, a.bucket
		a.mu.Unlock()
		began := clock.Now()
		if a.engine != nil {
			err = a.engine.Close()
		}
		if a.local != nil {
			a.local.AwaitUnmapped(began)
		}
		if listener != nil {
			err = errors.Join(err, listener.engine.Close())
		}
		a.workers.Wait()
		a.closeRegistry()
		if bucket != nil {
			err = errors.Join(err, bucket.Close())
		}
		if a.directory != nil {
			err = errors.Join(err, a.directory.Close())
		}
	})
	return err
}
