package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/settings"
)

const benchTarget = "bench-target"

// processFlags say how the processes of a run find each other, and which
// transport they use.
type processFlags struct {
	transport, devices                 string
	runtime, endpoints, group, address string
	port                               uint16
	timeout                            time.Duration
}

func (p *processFlags) declareMeeting(flags *pflag.FlagSet) {
	flags.StringVar(&p.runtime, "runtime_type", "", "ETCD, or ASIO to meet at an address (default: ETCD with either of the next two; otherwise it starts the other processes itself)")
	flags.StringVar(&p.endpoints, "etcd_endpoints", "", "etcd's members, with commas between (default: "+settings.EtcdEndpoints+", or http://localhost:2379)")
	flags.StringVar(&p.group, "benchmark_group", "default", "keeps runs apart in one etcd")
	flags.StringVar(&p.address, "asio_address", "127.0.0.1", "an address of one host; the first process to listen there is rank 0")
	flags.Uint16Var(&p.port, "asio_port", 12345, "the port there")
	flags.DurationVar(&p.timeout, "meeting_timeout", 2*time.Minute, "how long to wait for the other processes")
}

func (p *processFlags) open(command *cobra.Command, backend string, config *copybench.Config, given givenFlags) (copybench.Backend, error) {
	p.runtime = strings.ToUpper(p.runtime)
	if p.runtime == "" && (p.endpoints != "" || given.Changed("benchmark_group")) {
		p.runtime = "ETCD"
	}
	if err := p.checkMeeting(config, given); err != nil {
		return nil, err
	}
	if backend == "GPUNETIO" {
		config.ThroughRing = true
		given.Notice("--backend GPUNETIO measures the ring and its CPU proxy, with CPU threads in the place of a kernel. It does not use DOCA")
	}
	switch {
	case backend == "LIBFABRIC":
		p.transport = cmp.Or(p.transport, settings.Fabric)
	case (backend == "UCX" || backend == "GPUNETIO") && p.runtime != "" && !isSet(settings.Transport):
		suited := settings.HostTransports(settings.Sysfs)
		if !strings.Contains(suited, settings.Fabric) {
			suited = "shm,rdma,tcp" // even with no NIC, so that the results say why RDMA was not used
		}
		p.transport = cmp.Or(p.transport, suited)
	case backend == "UCX" && p.runtime == "":
		given.Notice("Starting the other processes on this host. To meet others, give --etcd_endpoints or --runtime_type")
	}
	env, err := p.settings(p.devices)
	if err != nil {
		return nil, err
	}
	if names := env.TransportNames(); !slices.Contains(names, settings.RDMA) && !slices.Contains(names, settings.Fabric) &&
		!slices.Contains(names, settings.UCX) {
		given.noEffect("without --transport rdma, fabric or ucx", "device_list")
	}
	target := &copybench.Processes{Backend: backend, Paths: p.paths}
	if p.runtime == "" {
		self, err := os.Executable()
		target.Command = func() *exec.Cmd {
			child := exec.Command(self, benchTarget, "--", p.transport, p.devices)
			child.Stderr = command.ErrOrStderr()
			return child
		}
		return target, err
	}
	target.Agent, err = p.agent(env, command)
	if err != nil {
		return nil, err
	}
	target.Join = func(ctx context.Context, c team.Config) (*team.Team, error) {
		c.Agent, c.Timeout, c.Notice = target.Agent, p.timeout, given.Notice
		return p.join(ctx, env, c)
	}
	return target, nil
}

func (p *processFlags) checkMeeting(config *copybench.Config, given givenFlags) error {
	if p.runtime != "ASIO" {
		given.noEffect("without --runtime_type ASIO", "asio_address", "asio_port")
	}
	if p.runtime != "ETCD" {
		given.noEffect("unless the processes meet through etcd", "etcd_endpoints", "benchmark_group")
	}
	switch {
	case p.runtime == "":
		given.noEffect("when it starts the other processes itself", "meeting_timeout")
		return nil
	case config.Baseline:
		return errors.New("--baseline is for processes that bench starts itself, on this host")
	case p.timeout <= 0:
		return fmt.Errorf("--meeting_timeout is %v, and must be more than 0", p.timeout)
	case p.runtime == "ASIO":
		return bench.Within("asio_port", int64(p.port), 1, 65535)
	}
	return checkChoice("runtime_type", p.runtime)
}

// settings reads the environment, with flags in place of the variables that they stand for.
func (p *processFlags) settings(devices string) (*settings.Settings, error) {
	flagged := make(map[string]string)
	if devices != "all" && devices != "" {
		flagged[settings.RDMADevices], flagged[settings.FabricDevices], flagged[settings.UCXDevices] = devices, devices, devices
	}
	if p.runtime == "ETCD" {
		flagged[settings.EtcdEndpoints] = cmp.Or(p.endpoints, os.Getenv(settings.EtcdEndpoints), "http://localhost:2379")
	}
	env, err := settings.ReadWith(p.transport, func(name string) string { return cmp.Or(flagged[name], os.Getenv(name)) })
	return env, p.blameFlags(err)
}

// blameFlags replaces the variable at the start of an error with the flag that
// set it.
func (p *processFlags) blameFlags(err error) error {
	if err == nil {
		return nil
	}
	if rest, ok := strings.CutPrefix(err.Error(), settings.EtcdEndpoints); ok && (p.endpoints != "" || !isSet(settings.EtcdEndpoints)) {
		return errors.New("--etcd_endpoints" + rest)
	}
	if rest, ok := strings.CutPrefix(err.Error(), settings.RDMADevices); ok && p.devices != "all" {
		return errors.New("--device_list" + rest)
	}
	return err
}

// paths gives each of a side's processes its own NIC, as nixlbench does, if the
// list has enough.
func (p *processFlags) paths(index, count int) (ferry.Config, error) {
	devices := p.devices
	if each := strings.Split(devices, ","); count > 1 && len(each) >= count {
		devices = each[index]
	}
	env, err := p.settings(devices)
	if err != nil {
		return ferry.Config{}, err
	}
	return env.Client(os.Stderr), nil
}

// agent leaves the port open, since a host may have many processes. Those that meet on loopback stay there.
func (p *processFlags) agent(env *settings.Settings, command *cobra.Command) (ferry.Config, error) {
	config, err := env.AnyPort(command.ErrOrStderr())
	if p.meetsOnLoopback() {
		config.Listen = cmp.Or(env.ListenOnAnyPort(), net.JoinHostPort(p.address, "0"))
	}
	return config, err
}

func (p *processFlags) meetsOnLoopback() bool {
	address, _ := netip.ParseAddr(p.address)
	return p.runtime == "ASIO" && (address.IsLoopback() || p.address == "localhost")
}

func (p *processFlags) join(ctx context.Context, env *settings.Settings, c team.Config) (*team.Team, error) {
	if p.runtime == "ASIO" {
		if c.Agent.Secret == nil && c.Agent.TLS == nil {
			c.Agent.Secret = []byte(handshake.NoSecret)
			if !p.meetsOnLoopback() {
				c.Notice("%s is not set, so only processes on one host can meet", settings.Secret)
			}
		}
		return team.AtAddress(ctx, c, net.JoinHostPort(p.address, strconv.Itoa(int(p.port))))
	}
	directory, err := env.OpenDirectory(ctx)
	if err != nil {
		return nil, p.blameFlags(err)
	}
	defer directory.Close() //nolint:errcheck // the lease ends by itself
	c.Agent.Directory = directory
	return team.InGroup(ctx, c, p.group)
}

func benchTargetCommand() *cobra.Command {
	return &cobra.Command{
		Use:    benchTarget + " TRANSPORT DEVICES",
		Short:  "A process that bench starts",
		Hidden: true,
		Args:   operands(2, 2),
		RunE: func(command *cobra.Command, args []string) error {
			signal.Reset() // it has nothing to clean up, so a signal may simply end it
			flags := processFlags{transport: args[0], devices: args[1]}
			return copybench.ServeChild(command.Context(), command.InOrStdin(), &copybench.Processes{Paths: flags.paths})
		},
	}
}
