package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

var errClosed = errs.New(errs.ErrClosed, "the directory has been closed")

// A store is the directory as the engine sees it.
type store struct {
	config  Config
	members []*member
	current atomic.Uint64 // calls go to this member, modulo their number, until it fails one
	// loggedIn says that the latest login, at any member, was given a token.
	loggedIn atomic.Bool

	ctx          context.Context // ends on close
	cancel       context.CancelFunc
	mu           sync.Mutex // orders new publications with close
	publications sync.WaitGroup
	closeOnce    sync.Once
}

func openStore(ctx context.Context, cfg Config) (*store, error) {
	s := &store{config: cfg}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.current.Store(uint64(rand.N(len(cfg.Endpoints)))) // so that processes spread over the members
	for _, endpoint := range cfg.Endpoints {
		m, err := newMember(endpoint, cfg, &s.loggedIn)
		if err != nil {
			return nil, errors.Join(err, s.close())
		}
		s.members = append(s.members, m)
	}
	if err := s.probe(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// probe makes a read that needs a quorum and the right to read entries.
func (s *store) probe(ctx context.Context) error {
	return s.retryUnless(ctx, s.config.Timeout, isUntrusted, func(ctx context.Context, m *member) error {
		_, err := m.list(ctx, keyRange{first: s.key(directory.Agents, "")})
		return err
	})
}

func (s *store) close() (err error) {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.publications.Wait()
		for _, m := range s.members {
			err = errors.Join(err, m.client.Close())
		}
	})
	return err
}

// bind returns a context that ends with the store too.
func (s *store) bind(ctx context.Context) (bound context.Context, release func()) {
	bound, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	if s.ctx.Err() != nil {
		cancel()
	}
	return bound, func() { stop(); cancel() }
}

// ended returns why work under a bound context must stop, if it must.
func (s *store) ended(ctx context.Context) error {
	if s.ctx.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

func (s *store) explain(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s in etcd at %s: %w", operation, strings.Join(s.config.Endpoints, ","), err)
}

// A keyRange is the keys from first up to end, or first alone if end is empty.
type keyRange struct{ first, end string }

func (s *store) key(kind directory.Kind, name string) string {
	return s.config.Prefix + "/" + string(kind) + "/" + name
}

func (s *store) everyAgent() keyRange {
	prefix := s.key(directory.Agents, "")
	return keyRange{prefix, clientv3.GetPrefixRangeEnd(prefix)}
}

// agentIn returns the agent that a record lists, unless the record is deleted, damaged or not Ferry's.
func (s *store) agentIn(record *mvccpb.KeyValue) (directory.Entry, bool) {
	name := strings.TrimPrefix(string(record.Key), s.key(directory.Agents, ""))
	e, err := decode(directory.Agents, name, record.Value)
	return e, err == nil && directory.CheckName(name) == nil
}

// Find implements [directory.Directory]. Its errors leave the name to the caller, who may not want it printed.
func (s *store) Find(ctx context.Context, kind directory.Kind, name string) (directory.Entry, error) {
	if err := directory.CheckName(name); err != nil {
		return directory.Entry{}, err
	}
	ctx, release := s.bind(ctx)
	defer release()
	var e directory.Entry
	var record *mvccpb.KeyValue
	var err error
	for record, err = range s.followKey(ctx, s.key(kind, name), forever) {
		if record != nil {
			e, err = decode(kind, name, record.Value)
			break
		}
	}
	return e, s.explain(fmt.Sprintf("wait for the name under %q", s.key(kind, "")), err)
}

// IsLive implements [directory.Directory].
func (s *store) IsLive(ctx context.Context, e directory.Entry) (bool, error) {
	ctx, release := s.bind(ctx)
	defer release()
	live, err := s.checkLiveness(ctx, s.key(e.Kind, e.Name), forever, func(record *mvccpb.KeyValue) bool {
		listed, err := decode(e.Kind, e.Name, record.Value)
		return err == nil && listed.Instance == e.Instance
	})
	return live, s.explain("wait for its entry to be confirmed or to expire", err)
}

// Private implements [directory.Directory]. It goes by what etcd has asked for, not by what the client could show.
func (s *store) Private() bool {
	return s.loggedIn.Load() || slices.ContainsFunc(s.members, func(m *member) bool { return m.certified.Load() })
}

// trackCertificate returns a copy of config that sets shown once a server has asked for a certificate and been given one.
func trackCertificate(config *tls.Config, shown *atomic.Bool) *tls.Config {
	if config == nil {
		return nil
	}
	tracking := config.Clone()
	tracking.ClientSessionCache = nil // a resumed session asks for nothing
	tracking.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certificate, err := chooseCertificate(config, request)
		if err == nil && len(certificate.Certificate) > 0 {
			shown.Store(true)
		}
		return certificate, err
	}
	return tracking
}

// chooseCertificate chooses as package tls does.
func chooseCertificate(config *tls.Config, request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if config.GetClientCertificate != nil {
		return config.GetClientCertificate(request)
	}
	for _, certificate := range config.Certificates {
		if request.SupportsCertificate(&certificate) == nil {
			return &certificate, nil
		}
	}
	return new(tls.Certificate), nil
}
