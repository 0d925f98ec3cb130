// Package settings reads the FERRY_* environment variables of the commands.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

// Settings holds the variables' values. The zero value has none set.
type Settings struct {
	agent       ferry.Config
	transports  transportSettings
	level       slog.Leveler
	etcd        etcd.Config
	certificate []byte // until its key is read
}

// Read checks every variable, and reaches nothing over the network. A blank one counts as not set.
func Read(getenv func(name string) string) (*Settings, error) { return ReadWith("", getenv) }

// ReadWith is Read for a command that has --transport, whose value beats the variable unless it is empty.
func ReadWith(transport string, getenv func(name string) string) (*Settings, error) {
	s := new(Settings)
	for _, v := range variables {
		value := strings.TrimSpace(getenv(v.name))
		if v.name == Transport && transport != "" {
			v.name, value = "--transport", transport
		}
		if value == "" || v.read == nil {
			continue
		}
		for _, other := range v.needs {
			if strings.TrimSpace(getenv(other)) == "" {
				return nil, fmt.Errorf("%s needs %s to be set too", v.name, other)
			}
		}
		if v.verbatim {
			value = getenv(v.name)
		}
		if err := v.read(s, value); err != nil {
			return nil, v.invalid(value, err)
		}
	}
	s.agent.Transports = s.transports.chosen()
	return s, nil
}

// WithDefaults returns a getenv that gives a variable's default if it is not set.
func WithDefaults(getenv func(name string) string, defaults map[string]string) func(name string) string {
	return func(name string) string {
		if value := getenv(name); strings.TrimSpace(value) != "" {
			return value
		}
		return defaults[name]
	}
}

// Server configures an agent that others dial.
func (s *Settings) Server(log io.Writer) ferry.Config {
	config := s.agent
	config.Logger = newLogger(log, cmp.Or[slog.Leveler](s.level, slog.LevelWarn))
	return config
}

// Client configures an agent that only dials. It leaves the port to the server that may be running beside it.
func (s *Settings) Client(log io.Writer) ferry.Config {
	config := s.agent
	config.Listen, config.Advertise = "", nil
	config.Logger = newLogger(log, cmp.Or[slog.Leveler](s.level, levelOff))
	return config
}

// AnyPort configures one of a host's many agents that other hosts dial. It keeps only the hosts of the listen and
// advertised addresses, and by default listens on every interface.
func (s *Settings) AnyPort(log io.Writer) (ferry.Config, error) {
	config := s.Client(log)
	config.Listen = cmp.Or(s.ListenOnAnyPort(), ":0")
	for _, address := range s.agent.Advertise {
		host, _, err := hostaddr.Split(address)
		if err != nil {
			return config, Blame(err, "")
		}
		config.Advertise = append(config.Advertise, host)
	}
	return config, nil
}

// ListenOnAnyPort returns the listen address with port 0, or "" if none is set.
func (s *Settings) ListenOnAnyPort() string {
	host, _, err := net.SplitHostPort(s.agent.Listen)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(host, "0")
}

func newLogger(out io.Writer, level slog.Leveler) *slog.Logger {
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
}

// Blame makes the error of starting an agent name the variable at fault. listenSource is the variable or the
// flag that gave the listen address, if any did.
func Blame(err error, listenSource string) error {
	if failure, ok := errors.AsType[*errs.FieldError](err); ok {
		for _, v := range variables {
			if v.field == failure.Field {
				return fmt.Errorf("%s: %w", v.name, err)
			}
		}
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "listen" && listenSource != "" {
		return fmt.Errorf("%s: %w", listenSource, err)
	}
	return err
}
