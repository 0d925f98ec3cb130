package doctor

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) {
	cu.Library = "libabsent.so.1" // so that no test reaches this machine's own GPUs
	leaktest.Main(m)
}

type environment map[string]string

func newChecker(t *testing.T, env environment) *checker {
	return &checker{Options: Options{
		Settings: Must(settings.Read(func(name string) string { return env[name] })),
		Dir:      t.TempDir(), Log: io.Discard, Clean: strings.Clone,
	}}
}

// want makes one check, and looks for the phrases in its detail and remedy.
func (ch *checker) want(t *testing.T, name string, status Status, phrases ...string) {
	t.Helper()
	got := ch.run(Context(t), checks[slices.IndexFunc(checks, func(c check) bool { return c.name == name })])
	lacks := func(phrase string) bool { return !strings.Contains(got.Detail+got.Remedy, phrase) }
	if got.Status != status || slices.ContainsFunc(phrases, lacks) || ((status == Warning || status == Failed) && got.Remedy == "") {
		t.Fatalf("%s: got %+v, want %s with %q", name, got, status, phrases)
	}
}

func newAgent(t *testing.T, config ferry.Config) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent("remote", config)))
}

func TestNothingIsLeftBehind(t *testing.T) {
	leaktest.During(t)
	options := newChecker(t, environment{settings.SocketDir: ShortTempDir(t), settings.RDMADevices: "absent", settings.FabricProvider: "tcp"}).Options
	options.Dir = options.Settings.Client(io.Discard).SocketDir
	if report := Must(Run(Context(t), options)); !report.OK || len(report.Checks) != len(checks) {
		t.Fatalf("got %+v", report)
	}
	if left := Must(os.ReadDir(options.Dir)); len(left) > 0 {
		t.Fatalf("it left %v", left)
	}
	WantError(t, ErrOf(Run(Cancelled(), options)), Cancelled().Err())
}

func TestTCPIsTriedBesideARunningServer(t *testing.T) {
	taken := newAgent(t, ferry.Config{}).Addr()
	newChecker(t, environment{settings.Listen: taken, settings.Advertise: taken}).want(t, "tcp", Works, taken+" itself is in use")
}

func TestAMissingSocketDirIsNamed(t *testing.T) {
	newChecker(t, environment{settings.SocketDir: "/absent"}).want(t, "tcp", Failed, settings.SocketDir+": ", "no such file")
}

// forgetful is a store that loses what is written to it.
type forgetful struct{ io.Closer }

func (forgetful) Size() int64                            { return sampleSize }
func (forgetful) ReadAt(p []byte, _ int64) (int, error)  { clear(p); return len(p), nil }
func (forgetful) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func TestWrongBytesAreNoticed(t *testing.T) {
	agent := newAgent(t, ferry.Config{})
	WantError(t, roundTrip(Context(t), agent, Must(agent.Attach(forgetful{io.NopCloser(nil)}))), errWrongBytes)

	notZeros := probe{agent, Must(agent.Alloc(8)), Must(agent.Register(Filled(1, 8)))}
	WantError(t, ErrOf(notZeros.median(Context(t), 8, 1)), nil, "zeros")
}

func TestAFallbackIsExplained(t *testing.T) {
	e := newChecker(t, nil)
	e.Peer = Must(location.ParsePeer(newAgent(t, ferry.Config{Transports: []ferry.Transport{ferry.TCP()}}).Ticket()))
	e.want(t, "peer", Works, `"remote" over tcp`, "cache-hot", "a faster transport was not used")
	if p := e.report.Peer; p.Path != "tcp" || !strings.Contains(p.Fallback, "shm") || p.Latency <= 0 || p.Speed <= 0 {
		t.Fatalf("got %+v", p)
	}
}

func TestAPeerThatCannotBeReachedFails(t *testing.T) {
	agent := newAgent(t, ferry.Config{Secret: []byte("right, and long enough")})
	for _, c := range []struct{ secret, peer, cause string }{
		{"", agent.Addr(), settings.Secret + " is not set"},
		{"wrong, and long enough", agent.Addr(), "the same " + settings.Secret},
		{"", "prefill-0", settings.EtcdEndpoints},
	} {
		e := newChecker(t, environment{settings.Secret: c.secret})
		e.Peer = Must(location.ParsePeer(c.peer))
		e.want(t, "peer", Failed, c.cause)
	}
	Check(t, agent.Close())
	e := newChecker(t, nil)
	e.Peer = Must(location.ParsePeer(agent.Ticket()))
	e.want(t, "peer", Failed, "refused", "must be running")
}

func TestTheDocsListEveryCheck(t *testing.T) {
	page := string(Must(os.ReadFile("../../docs/guides/troubleshooting.md")))
	for _, c := range checks {
		if !strings.Contains(page, fmt.Sprintf("`%s`", c.name)) {
			t.Errorf("docs/guides/troubleshooting.md lacks %s", c.name)
		}
	}
}
