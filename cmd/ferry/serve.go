package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/local"
	"github.com/ferry-xfer/ferry/internal/cp/tree/remote"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/metrics"
)

// A service is the settings of serve.
type service struct {
	dir, listen, name, metrics, transport, weights string
	write                                          bool
}

func serveCommand() *cobra.Command {
	var s service
	command := &cobra.Command{
		Use:   "serve {DIR | --weights MODEL CHECKPOINT}",
		Short: "Offer a directory to ferry cp and ferry ls, or publish a model's weights",
		Long: `Serve offers a directory until it is interrupted, and prints the command that fetches it.
The URL in that command is a password, good until this server exits. With ` + settings.Secret + ` it is
ferry://HOST:PORT/ instead, and clients need the same secret. With --name it is ferry://NAME/.

With --weights it publishes a safetensors checkpoint instead, to subscribers of any sharding, and prints
the seed by which they find it. CHECKPOINT is a file, an index or a directory, as a path or an s3:// or az:// URL.
It is read once, into memory. A local one that does not fit there is served from its files.

"ferry help settings" lists the environment variables.`,
		Example: `  ferry serve models
  ferry serve --listen :7400 --write inbox
  ferry serve --listen :7400 --name models --metrics :9400 models
  ferry serve --listen :7400 --weights llama s3://models/llama-3-8b/`,
		Args: operands(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("name") {
				if err := location.CheckName(s.name); err != nil {
					return fmt.Errorf("--name: %w", err)
				}
			}
			if err := refuseBlankFlags(command); err != nil {
				return err
			}
			if s.write && s.weights != "" {
				return errors.New("--write has no effect with --weights, which subscribers only read")
			}
			s.dir = args[0]
			return s.run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&s.listen, "listen", "", "address to listen on; :PORT is every interface, and port 0 is any (default: "+settings.Listen+", or any port on loopback)")
	flags.BoolVar(&s.write, "write", false, "allow uploads, which may replace files")
	flags.StringVar(&s.name, "name", "", "publish the server under this name, in the etcd at "+settings.EtcdEndpoints)
	flags.StringVar(&s.weights, "weights", "", "publish a safetensors checkpoint, as the model of this name")
	flags.StringVar(&s.metrics, "metrics", "", "address on which to serve /metrics for Prometheus")
	flags.StringVar(&s.transport, "transport", "", "what clients may use: "+settings.TransportUsage)
	return command
}

// getenv hides a variable that a flag overrides, so that it does not matter if it is malformed.
func (s *service) getenv(name string) string {
	if name == settings.Listen && s.listen != "" {
		return ""
	}
	return os.Getenv(name)
}

func (s *service) run(ctx context.Context, out, notices io.Writer) error {
	env, err := settings.ReadWith(s.transport, s.getenv)
	if err != nil {
		return err
	}
	config, name, listenSource := env.Server(notices), "ferry serve", settings.Listen
	if s.listen != "" {
		config.Listen, listenSource = s.listen, "--listen"
	}
	// The port comes first, so that a server that cannot have it is never published.
	var exporter *metricsServer
	if s.metrics != "" {
		exporter, err = listenForMetrics(s.metrics)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer exporter.close()
	}
	if s.name != "" {
		directory, err := env.OpenDirectory(ctx)
		if err != nil {
			return fmt.Errorf("--name: %w", err)
		}
		defer directory.Close() //nolint:errcheck // the lease ends by itself
		config.Directory, name = directory, s.name
	}
	agent, err := ferry.NewAgent(name, config)
	if err != nil {
		return settings.Blame(err, listenSource)
	}
	defer agent.Close()
	// announce says what is served, and returns where clients find it.
	announce := func(what string) (target string, _ error) {
		if exporter != nil {
			fmt.Fprintf(notices, "Metrics are at %s\n", exporter.serve(agent, config.Logger))
		}
		fmt.Fprintf(notices, "%s on %s.\n", what, agent.Addr())
		return s.target(agent, len(config.Secret) > 0, notices)
	}
	if s.weights != "" {
		return s.publish(ctx, agent, announce, out, notices)
	}
	top := local.New(agent, s.dir)
	server := remote.Server{Agent: agent, Tree: top.ForClient, Writable: s.write, Logger: config.Logger}
	if _, err := top.Stat(ctx, ".", tree.Directory); err != nil {
		if strings.HasPrefix(s.dir, location.S3+"://") || strings.HasPrefix(s.dir, location.Azure+"://") || strings.HasSuffix(s.dir, ".safetensors") {
			return fmt.Errorf("cannot serve %q, which is no local directory; to publish a checkpoint, give --weights MODEL", s.dir)
		}
		return fmt.Errorf("cannot serve %q: %w", s.dir, err)
	}
	access := "read-only"
	if s.write {
		access = "for reading and writing"
	}
	target, err := announce(fmt.Sprintf("Serving %q %s", s.dir, access))
	if err != nil {
		return err
	}
	url := location.Ferry + "://" + target + "/"
	if strings.HasPrefix(target, wire.TicketPrefix+"/") {
		url = location.URL(target)
	}
	fmt.Fprintln(notices, "Fetch it with:")
	if _, err := fmt.Fprintln(out, fetchCommand(url, s.dir)); err != nil {
		return err
	}
	if err := server.Serve(ctx); ctx.Err() == nil {
		return err
	}
	return nil // an interrupt is how it is meant to end
}

// target returns what clients give to Agent.Connect, and says what else they need.
func (s *service) target(agent *ferry.Agent, hasSecret bool, notices io.Writer) (string, error) {
	if at, _ := netip.ParseAddrPort(agent.Addr()); at.Addr().IsLoopback() {
		fmt.Fprintln(notices, "That is loopback, which only this host can reach. For others, give --listen :PORT.")
	}
	target := agent.Ticket()
	switch {
	case s.name != "":
		target = s.name // a named server's output tends to go to a log
	case hasSecret:
		// The ticket would admit a client that lacks the secret. A secret does not tell one server from another, so
		// the target has only one address.
		ticket, err := wire.ParseTicket(target)
		if err != nil {
			return "", err
		}
		target = ticket.Addresses[0]
		if others := ticket.Addresses[1:]; len(others) > 0 {
			fmt.Fprintf(notices, "It is also at %s.\n", strings.Join(others, ", "))
		}
	}
	if hasSecret {
		fmt.Fprintf(notices, "Clients need the same %s.\n", settings.Secret)
	}
	return target, nil
}

// fetchCommand copies to a directory of the same name, so that pasting it spills nothing into the current one.
func fetchCommand(url, dir string) string {
	dir, _ = filepath.Abs(dir)
	name := filepath.Base(dir)
	if !isPlainWord(name) || strings.ContainsAny(name[:1], "-./=%") {
		name = "files"
	}
	return "ferry cp -r " + shellWord(url) + " " + name
}

// A metricsServer has no authentication, so it bounds what any client can hold.
type metricsServer struct {
	listener net.Listener
	http     http.Server
}

func listenForMetrics(address string) (*metricsServer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &metricsServer{listener, http.Server{
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second,
		IdleTimeout: 90 * time.Second, MaxHeaderBytes: 16 << 10,
	}}, nil
}

// serve answers in the background until close, and returns the URL.
func (m *metricsServer) serve(agent *ferry.Agent, logger *slog.Logger) string {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(agent), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.http.ErrorLog = slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: m.http.ErrorLog, MaxRequestsInFlight: 16}))
	m.http.Handler = routes
	go func() {
		if err := m.http.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics are no longer served", "cause", err)
		}
	}()
	return "http://" + m.listener.Addr().String() + "/metrics"
}

func (m *metricsServer) close() {
	_ = m.http.Close()
	m.listener.Close() // in case it was never served
}
