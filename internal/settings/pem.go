package settings

import (
	"crypto/tls"

	"github.com/ferry-xfer/ferry/internal/base/pemfile"
)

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
