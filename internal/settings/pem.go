package settings

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// maxPEM is several times the system's own bundle of authorities.
const maxPEM = 4 << 20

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
	config, content, err := owner.readPEM(s, path)
	if err != nil {
		return err
	}
	config.RootCAs = x509.NewCertPool()
	return addCertificates(config.RootCAs, content)
}

func (owner tlsOwner) readCertificate(s *Settings, path string) (err error) {
	if _, s.certificate, err = owner.readPEM(s, path); err != nil {
		return err
	}
	return addCertificates(x509.NewCertPool(), s.certificate) // or the key would get the blame
}

func addCertificates(pool *x509.CertPool, content []byte) error {
	if !pool.AppendCertsFromPEM(content) {
		return errors.New("the file holds no PEM certificate")
	}
	return nil
}

func (owner tlsOwner) readKey(s *Settings, path string) error {
	config, key, err := owner.readPEM(s, path)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(s.certificate, key)
	config.Certificates = []tls.Certificate{pair}
	return err
}

// readPEM's errors leave out the path, in case that is really what the file should hold.
func (owner tlsOwner) readPEM(s *Settings, path string) (config *tls.Config, content []byte, err error) {
	if config, err = owner(s); err != nil {
		return nil, nil, err
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close() //nolint:errcheck // only read
		content, err = io.ReadAll(io.LimitReader(file, maxPEM))
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read the file: %w", failure.Err)
	}
	return config, content, err
}
