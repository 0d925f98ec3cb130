package handshake

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// mutualTLS returns a copy of the user's configuration that demands TLS 1.3 and a verified
// certificate from dialers.
func mutualTLS(user *tls.Config) (*tls.Config, error) {
	config := user.Clone()
	tune(config)
	if choose := user.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if chosen == nil || err != nil {
				return nil, err
			}
			return mutualTLS(chosen)
		}
	} else if len(config.Certificates) == 0 && config.GetCertificate == nil {
		return nil, errors.New("Config.TLS has no certificate")
	}
	verifiesItself := config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
	if config.ClientAuth == tls.RequireAnyClientCert && verifiesItself {
		return config, nil
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	if config.ClientCAs == nil {
		config.ClientCAs = config.RootCAs
	}
	if config.ClientCAs == nil {
		return nil, errors.New("Config.TLS has neither ClientCAs nor RootCAs, so any public certificate would get in")
	}
	return config, nil
}

// tune sets what every connection of Ferry's needs. Small first records help only a browser.
func tune(config *tls.Config) {
	config.MinVersion, config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = tls.VersionTLS13, true, true
}

func secureChannel(conn *tls.Conn) (binding []byte, err error) {
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	state := conn.ConnectionState()
	// The label is a private one, because with no secret this is what keeps the connection's key secret.
	return state.ExportKeyingMaterial("EXPERIMENTAL ferry admission", nil, 32)
}

// deniedByTLS marks a certificate that either end has turned down.
func deniedByTLS(err error) error {
	var alert *net.OpError
	if errors.As(err, new(*tls.CertificateVerificationError)) || (errors.As(err, &alert) && alert.Op == "remote error") {
		return errs.New(errs.ErrDenied, "%w", err)
	}
	return err
}
