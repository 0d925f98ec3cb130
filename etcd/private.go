package etcd

import (
	"crypto/tls"
	"slices"
	"sync/atomic"
)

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
