package etcdtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// certify makes one certificate that serves as authority, server and client. It does not use testkit's, since
// an etcd built with an old Go cannot read Ed25519.
func certify(t testing.TB) (client *tls.Config, flags []string) {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"etcdtest"}}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour),
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	client = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(Must(x509.ParseCertificate(der)))

	certFile := writePEM(t, "CERTIFICATE", der)
	keyFile := writePEM(t, "PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key)))
	return client, []string{"--cert-file", certFile, "--key-file", keyFile, "--trusted-ca-file", certFile, "--client-cert-auth"}
}

// TLSFiles returns [Cluster.TLS] as PEM files, for a command. The certificate is its own authority.
func (c *Cluster) TLSFiles() (certificate, key string) {
	pair := c.tls.Certificates[0]
	return writePEM(c.t, "CERTIFICATE", pair.Certificate[0]), writePEM(c.t, "PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey)))
}

func writePEM(t testing.TB, kind string, der []byte) (path string) {
	path = filepath.Join(t.TempDir(), "file.pem")
	Check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}
