package launch

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"

	"github.com/ferry-xfer/ferry/internal/errs"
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
	files := map[string][]byte{}
	for _, name := range names {
		if env.get(name) == "" {
			return nil, errs.New(errs.ErrNotFound, "%s needs %s to be set too", env.firstSet(names...), name)
		}
		content, err := os.ReadFile(env.get(name))
		if err != nil {
			return nil, errs.New(errs.ErrRange, "the file in %s cannot be read: %w", name, errors.Unwrap(err))
		}
		files[name] = content
	}
	pair, err := tls.X509KeyPair(files[TLSCertVariable], files[TLSKeyVariable])
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s and %s: %w", TLSCertVariable, TLSKeyVariable, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	if !config.RootCAs.AppendCertsFromPEM(files[TLSCAVariable]) {
		return nil, errs.New(errs.ErrRange, "the file in %s holds no PEM certificate", TLSCAVariable)
	}
	return config, nil
}
