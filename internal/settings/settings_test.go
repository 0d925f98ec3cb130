package settings

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type environment map[string]string

func (env environment) read() (*Settings, error) {
	return Read(func(name string) string { return env[name] })
}

func want(t *testing.T, got any, text string) {
	t.Helper()
	if fmt.Sprintf("%q", got) != text {
		t.Errorf("got %q, want %s", got, text)
	}
}

func TestValuesAreTakenAsPeopleSaveThem(t *testing.T) {
	s := Must(environment{
		Listen: " [::1]:7400\r", Advertise: "a, b:1 ,\r\n", Secret: " long, and taken as is\n", SocketDir: " /run/a b\r", LogLevel: " DeBuG\r",
		EtcdEndpoints: "one:2379 , HTTP://two:2379/,\r", EtcdPrefix: "/p\r", EtcdUser: "me\n", EtcdPassword: " a b \r\n", EtcdCA: " \r",
	}.read())
	server, client := s.Server(io.Discard), s.Client(io.Discard)
	want(t, []any{server.Listen, server.Advertise, server.Secret, server.SocketDir}, `["[::1]:7400" ["a" "b:1"] " long, and taken as is\n" "/run/a b"]`)
	want(t, []any{client.Listen, client.Advertise, client.Secret, client.SocketDir}, `["" [] " long, and taken as is\n" "/run/a b"]`)
	want(t, []string{s.Endpoints(), s.etcd.Prefix, s.etcd.Username, s.etcd.Password}, `["one:2379,http://two:2379" "/p" "me" " a b "]`)
	want(t, s.ListenOnAnyPort(), `"[::1]:0"`)
	if !client.Logger.Enabled(t.Context(), slog.LevelDebug) || s.etcd.TLS != nil {
		t.Error("the level is not debug, or TLS is on")
	}
}

func TestThePeerTimeoutIsTakenAsPeopleWriteIt(t *testing.T) {
	for timeout, texts := range map[time.Duration][]string{
		0:                {"", " "},
		time.Second / 2:  {"0.5", ".5", "500ms", "500 MS", "0.5s"},
		30 * time.Second: {"30", " 30\r", "030", "30.0", "30s", "30S", "30 s", "30sec", "30 seconds"},
		90 * time.Second: {"1m30s", "1m 30s", "1.5m", "1.5min", "1 minute 30 secs"},
		2 * time.Hour:    {"2h", "2 hrs", "2 hours"},
	} {
		for _, text := range texts {
			env := environment{PeerTimeout: text}
			s, paths := Must(env.read()), Must(Paths("", func(name string) string { return env[name] }))
			for _, config := range []ferry.Config{s.Server(io.Discard), s.Client(io.Discard), paths} {
				if config.PeerTimeout != timeout {
					t.Errorf("%q gave %v", text, config.PeerTimeout)
				}
			}
		}
	}
	for _, text := range []string{"0", "-1", "9ms", "1m30", "3 0", "1,5", "s", "inf", "NaN", "2 months", "9000h", "99999999999999999999"} {
		WantError(t, ErrOf(environment{PeerTimeout: text}.read()), nil, fmt.Sprintf("%s=%q: it must be a time", PeerTimeout, text))
	}
}

func TestOnlyAServerLogsByDefault(t *testing.T) {
	var log strings.Builder
	s := Must(environment{}.read())
	s.Client(&log).Logger.Error("client")
	s.Server(&log).Logger.Info("chatter")
	s.Server(&log).Logger.Warn("trouble")
	want(t, regexp.MustCompile(`msg=\w+`).FindAllString(log.String(), -1), `["msg=trouble"]`)
}

// pemFiles returns the paths of a new certificate and its key.
func pemFiles(t *testing.T) (certificate, key string) {
	dir, pair := t.TempDir(), Certified(1).Certificates[0]
	write := func(kind string, blocks ...[]byte) string {
		var text []byte
		for _, block := range blocks {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: block})...)
		}
		Check(t, os.WriteFile(dir+"/"+kind, text, 0o600))
		return dir + "/" + kind
	}
	// The chain ends with the authority, so that file can stand for both.
	return write("CERTIFICATE", pair.Certificate...), write("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey)))
}

func TestFilesOrHTTPSTurnTLSOn(t *testing.T) {
	certificate, key := pemFiles(t)
	config := Must(environment{EtcdEndpoints: "a:1", EtcdCA: certificate, EtcdCert: certificate, EtcdKey: key + "\r"}.read()).etcd.TLS
	if config.RootCAs == nil || len(config.Certificates) != 1 || Must(environment{EtcdEndpoints: "https://a:1"}.read()).etcd.TLS == nil {
		t.Fatalf("got %+v", config)
	}
}

func TestCertificatesAndEncryptionComeFromVariables(t *testing.T) {
	certificate, key := pemFiles(t)
	for _, c := range []struct {
		env  environment
		want bool
	}{
		{environment{}, false},
		{environment{Encryption: " On\r"}, true},
		{environment{TLSCA: certificate, TLSCert: certificate, TLSKey: key}, true},
	} {
		c.env[Transport] = "tcp"
		s := Must(c.env.read())
		server := Closing(t, Must(ferry.NewAgent("server", s.Server(io.Discard))))
		client := Closing(t, Must(ferry.NewAgent("client", s.Client(io.Discard))))
		if got := Must(client.Connect(Context(t), server.Ticket())).Encrypted(); got != c.want {
			t.Errorf("with %v, Encrypted is %v", c.env, got)
		}
	}
}

func TestAnErrorNamesTheVariableAndNoSecret(t *testing.T) {
	certificate, key := pemFiles(t)
	_, otherKey := pemFiles(t)
	const at = "a:1"
	for _, c := range []struct {
		env  environment
		want string
	}{
		{environment{Listen: "7400"}, `FERRY_LISTEN="7400": it must be HOST:PORT`},
		{environment{Listen: ":65536"}, Listen},
		{environment{Listen: "\x1b[2J:1"}, Listen},
		{environment{Listen: ":1 FERRY_SECRET=hunter2"}, Listen},
		{environment{Advertise: "a FERRY_SECRET=hunter2"}, Advertise},
		{environment{Secret: "hunter2"}, Secret + ": bad range: the secret has 7 bytes"},
		{environment{Encryption: "no"}, `FERRY_ENCRYPTION="no": it must be auto, on or off`},
		{environment{TLSCert: certificate, TLSKey: key}, TLSCert + " needs " + TLSCA},
		{environment{TLSCA: certificate, TLSCert: certificate, TLSKey: "hunter2"}, TLSKey},
		{environment{LogLevel: "loud"}, `FERRY_LOG_LEVEL="loud"`},
		{environment{EtcdEndpoints: ","}, EtcdEndpoints},
		{environment{EtcdEndpoints: "a:1,b"}, EtcdEndpoints},
		{environment{EtcdEndpoints: ":1"}, EtcdEndpoints},
		{environment{EtcdEndpoints: "ftp://a:1"}, EtcdEndpoints},
		{environment{EtcdEndpoints: "http://a:1/v3"}, EtcdEndpoints},
		{environment{EtcdEndpoints: "http://me:hunter2@a:1"}, "go in " + EtcdUser},
		{environment{EtcdEndpoints: "http://a:1,https://b:1"}, "http:// endpoint"},
		{environment{EtcdPrefix: "/p"}, EtcdPrefix + " needs " + EtcdEndpoints},
		{environment{EtcdPassword: "hunter2"}, EtcdPassword + " needs " + EtcdEndpoints},
		{environment{EtcdEndpoints: at, EtcdUser: "me:hunter2"}, EtcdUser + " needs " + EtcdPassword},
		{environment{EtcdEndpoints: at, EtcdCert: certificate}, EtcdCert + " needs " + EtcdKey},
		{environment{EtcdEndpoints: at, EtcdCA: certificate + "x"}, "no such file"},
		{environment{EtcdEndpoints: at, EtcdCA: "/dev/zero"}, "no PEM certificate"},
		{environment{EtcdEndpoints: "http://a:1", EtcdCA: certificate}, EtcdCA},
		{environment{EtcdEndpoints: at, EtcdCert: key, EtcdKey: certificate}, EtcdCert},
		{environment{EtcdEndpoints: at, EtcdCert: certificate, EtcdKey: otherKey}, EtcdKey},
		{environment{EtcdEndpoints: at, EtcdCert: certificate, EtcdKey: "hunter2"}, EtcdKey},
	} {
		_, err := c.env.read()
		WantError(t, err, nil, c.want)
		WantPlainText(t, err)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q shows the secret", err)
		}
	}
}

func TestAnAgentsErrorNamesTheVariable(t *testing.T) {
	first := Must(ferry.NewAgent("first", ferry.Config{}))
	defer first.Close()
	for name, value := range (environment{Listen: first.Addr(), SocketDir: t.TempDir() + "/absent", Advertise: "a:b:c"}) {
		_, err := ferry.NewAgent("second", Must(environment{name: value}.read()).Server(io.Discard))
		WantError(t, Blame(err, Listen), nil, name)
	}
	if err := Blame(errors.New("lookup advertise.example: no such host"), ""); strings.Contains(err.Error(), Advertise) {
		t.Errorf("%q blames a variable for a word", err)
	}
}

func TestTheDocsListEveryVariable(t *testing.T) {
	var rows string
	for _, v := range variables {
		rows += "| " + v.name + " | " + v.meaning + " |\n"
	}
	page := strings.ReplaceAll(string(Must(os.ReadFile("../../docs/reference/settings.md"))), "`", "")
	if !strings.Contains(page, "|---|---|\n"+rows+"\n") {
		t.Fatalf("the table in docs/reference/settings.md should be:\n%s", rows)
	}
}
