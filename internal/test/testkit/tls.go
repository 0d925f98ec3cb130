package testkit

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// Certified returns a configuration with a new certificate for loopback and any other addresses, which trusts only the
// authority that issued it. An authority follows from its number, so that processes can agree on one.
func Certified(authority byte, others ...net.IP) *tls.Config {
	expiry := time.Now().AddDate(1, 0, 0) // outlasts a soak
	signer := ed25519.NewKeyFromSeed(Filled(authority, ed25519.SeedSize))
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, NotAfter: expiry,
	}
	root = Must(x509.ParseCertificate(Must(x509.CreateCertificate(rand.Reader, root, root, signer.Public(), signer))))

	key := ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:ed25519.SeedSize])
	template := &x509.Certificate{IPAddresses: append([]net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, others...), NotAfter: expiry}
	leaf := Must(x509.CreateCertificate(rand.Reader, template, root, key.Public(), signer))
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf, root.Raw}, PrivateKey: key}}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(root)
	return config
}
