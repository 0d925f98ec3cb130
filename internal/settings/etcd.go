package settings

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

// Endpoints returns etcd's, with commas between, or "" if none is set.
func (s *Settings) Endpoints() string { return strings.Join(s.etcd.Endpoints, ",") }

// OpenDirectory connects to etcd.
func (s *Settings) OpenDirectory(ctx context.Context) (*etcd.Directory, error) {
	if len(s.etcd.Endpoints) == 0 {
		return nil, errors.New("names are kept in etcd, and " + EtcdEndpoints + " is not set")
	}
	directory, err := etcd.Open(ctx, s.etcd)
	if errors.Is(err, ferry.ErrDenied) {
		err = fmt.Errorf("%w; check %s", err, strings.Join([]string{EtcdUser, EtcdPassword, EtcdPrefix, EtcdCA, EtcdCert}, ", "))
	}
	if err != nil {
		return nil, fmt.Errorf("%s=%s: %w", EtcdEndpoints, s.Endpoints(), err)
	}
	return directory, nil
}

var errEndpoint = errors.New("each must be HOST:PORT, http://HOST:PORT or https://HOST:PORT")

func readEndpoints(s *Settings, value string) error {
	for _, endpoint := range items(value) {
		endpoint = strings.ToLower(strings.TrimSuffix(endpoint, "/"))
		switch _, _, ok := hostaddr.SplitEndpoint(endpoint); {
		case strings.Contains(endpoint, "@"):
			return errors.New("a user and a password go in " + EtcdUser + " and " + EtcdPassword)
		case !ok:
			return errEndpoint
		}
		s.etcd.Endpoints = append(s.etcd.Endpoints, endpoint)
	}
	switch {
	case len(s.etcd.Endpoints) == 0:
		return errEndpoint
	case s.hasScheme("https"):
		return s.useTLS()
	}
	return nil
}

func (s *Settings) hasScheme(scheme string) bool {
	return slices.ContainsFunc(s.etcd.Endpoints, func(endpoint string) bool { return strings.HasPrefix(endpoint, scheme+"://") })
}

func (s *Settings) useTLS() error {
	if s.hasScheme("http") {
		return errors.New("it asks for TLS, but " + EtcdEndpoints + " has an http:// endpoint")
	}
	if s.etcd.TLS == nil {
		s.etcd.TLS = new(tls.Config)
	}
	return nil
}

func readPrefix(s *Settings, value string) error {
	s.etcd.Prefix = value
	return nil
}

func readUser(s *Settings, value string) error {
	s.etcd.Username = value
	return nil
}

// readPassword drops only the end of a line, since a password may well have spaces.
func readPassword(s *Settings, value string) error {
	s.etcd.Password = strings.TrimRight(value, "\r\n")
	return nil
}
