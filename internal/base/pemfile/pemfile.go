// Package pemfile reads certificates and keys. Its errors leave out the path, in case that is really what the file
// should hold.
package pemfile

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// maxSize is the most that is read of a file. It is several times the system's own bundle of authorities.
const maxSize = 4 << 20

// Authorities returns a file's certificates, of which there must be one at least.
func Authorities(path string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	_, err := addCertificates(pool, path)
	return pool, err
}

// Chain returns a file's content for [Pair]. It checks for a certificate, or the key would get the blame.
func Chain(path string) ([]byte, error) { return addCertificates(x509.NewCertPool(), path) }

// Pair joins a chain to the key in a file.
func Pair(chain []byte, keyPath string) (tls.Certificate, error) {
	key, err := read(keyPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(chain, key)
}

func addCertificates(pool *x509.CertPool, path string) ([]byte, error) {
	content, err := read(path)
	if err == nil && !pool.AppendCertsFromPEM(content) {
		err = errors.New("the file holds no PEM certificate")
	}
	return content, err
}

func read(path string) (content []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close() //nolint:errcheck // only read
		content, err = io.ReadAll(io.LimitReader(file, maxSize))
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read the file: %w", failure.Err)
	}
	return content, err
}
