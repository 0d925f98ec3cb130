package settings

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	"net"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/pemfile"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const levelOff = slog.Level(math.MaxInt32)

var levels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "off": levelOff,
}

func readListen(s *Settings, value string) error {
	if host, _, _ := net.SplitHostPort(value); !wire.IsAddress(value) || host != "" && !hostaddr.IsHost(host) {
		return errors.New("it must be HOST:PORT, [IPv6]:PORT or :PORT, with a port from 0 to 65535")
	}
	s.agent.Listen = value
	return nil
}

// readAdvertise leaves the checking of each address to the agent.
func readAdvertise(s *Settings, value string) error {
	if strings.ContainsAny(value, "@=") {
		return errors.New("each must be HOST or HOST:PORT")
	}
	s.agent.Advertise = items(value)
	return nil
}

// readInterfaces leaves the checking of each name to the agent.
func readInterfaces(s *Settings, value string) error {
	s.agent.Interfaces = items(value)
	return nil
}

// readSecret trims nothing, or a command would disagree with a program that has the very same variable.
func readSecret(s *Settings, value string) error {
	s.agent.Secret = []byte(value)
	return handshake.CheckSecret(s.agent.Secret)
}

func readEncryption(s *Settings, value string) error {
	encryption, err := handshake.ParseEncryption(value)
	s.agent.Encryption = ferry.Encryption(encryption)
	return err
}

func readSocketDir(s *Settings, value string) error {
	s.agent.SocketDir = value
	return nil
}

func readPeerTimeout(s *Settings, value string) (err error) {
	s.agent.PeerTimeout, err = handshake.ParsePeerTimeout(value)
	return err
}

func readLogLevel(s *Settings, value string) error {
	level, ok := levels[strings.ToLower(value)]
	if !ok {
		return errors.New("it must be debug, info, warn, error or off")
	}
	s.level = level
	return nil
}

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// A tlsOwner returns the configuration that three variables fill: etcd's, or the agent's. It turns that TLS on.
type tlsOwner func(*Settings) (*tls.Config, error)

func agentTLS(s *Settings) (*tls.Config, error) {
	if s.agent.TLS == nil {
		s.agent.TLS = new(tls.Config)
	}
	return s.agent.TLS, nil
}

func etcdTLS(s *Settings) (*tls.Config, error) {
	err := s.useTLS()
	return s.etcd.TLS, err
}

func (owner tlsOwner) readAuthorities(s *Settings, path string) error {
	config, err := owner(s)
	if err == nil {
		config.RootCAs, err = pemfile.Authorities(path)
	}
	return err
}

func (owner tlsOwner) readCertificate(s *Settings, path string) error {
	_, err := owner(s)
	if err == nil {
		s.certificate, err = pemfile.Chain(path)
	}
	return err
}

func (owner tlsOwner) readKey(s *Settings, path string) error {
	config, err := owner(s)
	if err != nil {
		return err
	}
	pair, err := pemfile.Pair(s.certificate, path)
	config.Certificates = []tls.Certificate{pair}
	return err
}
