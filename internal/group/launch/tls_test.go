package launch

import (
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRanksThatMeetOverTCPTakeTheCertificates(t *testing.T) {
	want := Certified(1)
	file := func(kind string, der []byte) string {
		return TempFile(t, "file.pem", pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	chain := want.Certificates[0]
	good := map[string]string{
		RankVariable: "0", SizeVariable: "2", RootVariable: "gpu01:7400",
		TLSCAVariable:   file("CERTIFICATE", chain.Certificate[1]),
		TLSCertVariable: file("CERTIFICATE", chain.Certificate[0]),
		TLSKeyVariable:  file("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(chain.PrivateKey))),
	}
	with := func(name, value string) (RankInfo, error) {
		env := maps.Clone(good)
		env[name] = value
		return FromEnv(func(name string) string { return env[name] })
	}
	got := Must(with(RankVariable, "1")).TLS
	WantBytes(t, got.Certificates[0].Certificate[0], chain.Certificate[0])
	if !got.RootCAs.Equal(want.RootCAs) {
		t.Error("the authority is another")
	}
	if Must(with(RootVariable, "/run/root")).TLS != nil {
		t.Error("ranks of one host need certificates")
	}
	WantError(t, ErrOf(with(TLSKeyVariable, "")), nil, "needs "+TLSKeyVariable)
	WantError(t, ErrOf(with(TLSCAVariable, good[TLSKeyVariable])), nil, "no PEM certificate")
	WantError(t, ErrOf(with(TLSKeyVariable, good[TLSCAVariable])), nil, TLSKeyVariable, "private key")
	tooFar := TempFile(t, "long.pem", append(Filled('\n', 4<<20), Must(os.ReadFile(good[TLSCAVariable]))...))
	WantError(t, ErrOf(with(TLSCAVariable, tooFar)), nil, TLSCAVariable, "no PEM certificate")
	_, err := with(TLSKeyVariable, "-----BEGIN private")
	WantError(t, err, nil, "no such file")
	if strings.Contains(err.Error(), "private") {
		t.Errorf("%q quotes the key", err)
	}
}
