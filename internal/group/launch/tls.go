package launch

import (
	"crypto/tls"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/pemfile"
)

// The variables that name PEM files.
const (
	TLSCAVariable   = "FERRY_TLS_CA_FILE"
	TLSCertVariable = "FERRY_TLS_CERT_FILE"
	TLSKeyVariable  = "FERRY_TLS_KEY_FILE"
)

// findTLS returns nil if none of the variables is set. Its errors quote no value, which may be a key itself.
func findTLS(env environment) (*tls.Config, error) {
	names := []string{TLSCAVariable, TLSCertVariable, TLSKeyVariable}
	if env.firstSet(names...) == "" {
		return nil, nil
	}
	for _, name := range names {
		if env.get(name) == "" {
			return nil, errs.New(errs.ErrNotFound, "%s needs %s to be set too", env.firstSet(names...), name)
		}
	}
	authorities, err := pemfile.Authorities(env.get(TLSCAVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSCAVariable, err)
	}
	chain, err := pemfile.Chain(env.get(TLSCertVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSCertVariable, err)
	}
	pair, err := pemfile.Pair(chain, env.get(TLSKeyVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSKeyVariable, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: authorities}, nil
}
