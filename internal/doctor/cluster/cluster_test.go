package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

// hostsWith has a rank for each host, all in this process and on loopback.
func hostsWith(t *testing.T, nics ...[]localNIC) (ranks []Options) {
	root := filepath.Join(ShortTempDir(t), "root")
	for rank, own := range nics {
		name := fmt.Sprint("h", rank)
		ranks = append(ranks, Options{
			Options:  doctor.Options{Settings: settingsWith(""), Log: io.Discard, Clean: func(text string) string { return text }},
			Job:      star.Config{RankInfo: launch.RankInfo{Rank: rank, Size: len(nics), Root: root, Secret: Noise(1, 16)}, Timeout: Patience, Host: star.Host{ID: name, Name: name}},
			Duration: time.Microsecond, Progress: t.Logf,
			examine: func(context.Context) (*doctor.Report, []localNIC, error) { return new(doctor.Report), own, nil },
		})
	}
	return ranks
}

func settingsWith(transport string) *settings.Settings {
	return Must(settings.ReadWith(transport, func(name string) string { return map[string]string{settings.Listen: "127.0.0.1:0"}[name] }))
}

// qualify leaves out the findings that a busy machine can cause.
func qualify(ctx context.Context, t *testing.T, ranks []Options) *Report {
	for _, options := range ranks[1:] {
		followed := Begin(func() error { return ErrOf(Run(t.Context(), options)) })
		defer func() { Check(t, Await(t, followed, "a rank to be dismissed")) }()
	}
	r := Must(Run(ctx, ranks[0]))
	r.Findings = filter(r.Findings, func(f Finding) bool { return f.Problem != Slow && f.Problem != Latency })
	return r
}

func softNIC(name string, open func() (nic.Device, error)) localNIC {
	n := localNIC{NIC: NIC{Transport: "rdma", Name: name}}
	hook.Point(&n.transport, rails.New("rdma", func(netip.Addr) ([]nic.Device, error) {
		device, err := open()
		if err != nil {
			return nil, err
		}
		return []nic.Device{device}, nil
	}))
	return n
}

func on(network *softnic.Network, name string, options softnic.Options) localNIC {
	return softNIC(name, func() (nic.Device, error) { return network.NewDevice(options), nil })
}

func TestBrokenNICsAreNamedAndTheRestMeasured(t *testing.T) {
	t.Parallel()
	network, sound := new(softnic.Network), softnic.Options{}
	r := qualify(t.Context(), t, hostsWith(t,
		[]localNIC{on(network, "a", sound), softNIC("b", func() (nic.Device, error) { return nil, errors.New("its firmware has crashed") })},
		[]localNIC{on(network, "a", softnic.Options{Unreachable: true}), on(network, "b", sound)},
		[]localNIC{on(network, "a", sound), on(network, "b", sound)},
	))
	wantFindings(t, r, false, "broken rdma a on h1", "broken rdma b on h0")
	WantError(t, errors.New(r.Findings[1].Detail), nil, "firmware")
	for _, rail := range r.Rails {
		if rail.Speed <= 0 || rail.Latency <= 0 {
			t.Errorf("got %+v", rail)
		}
	}
}

func TestAHostThatIsLostIsNotTakenForItsNICs(t *testing.T) {
	t.Parallel()
	network := new(softnic.Network)
	ctx, die := context.WithCancel(t.Context())
	defer die()
	sound := []localNIC{on(network, "a", softnic.Options{})}
	gone := make(chan struct{})
	ranks := hostsWith(t, sound, sound, []localNIC{softNIC("a", func() (nic.Device, error) {
		die()
		<-gone // as in a driver that never returns
		return nil, errors.New("too late")
	})})
	go func() {
		defer close(gone)
		_, _ = Run(ctx, ranks[2])
	}()
	r := qualify(t.Context(), t, ranks[:2])
	wantFindings(t, r, false, "lost h2")
	if tests := r.Rails[0].Tests; len(tests) != 1 || tests[0].Hosts.has(2) || tests[0].Error != "" {
		t.Errorf("got %+v", tests)
	}
	Await(t, gone, "the rank to end")
}

func TestAnInterruptedRunReportsWhatItHas(t *testing.T) {
	sound := []localNIC{on(new(softnic.Network), "a", softnic.Options{})}
	ranks := hostsWith(t, sound, sound, sound)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ranks[0].Progress = func(format string, args ...any) {
		if fmt.Sprintf(format, args...) == "Round 1 of 3 is done" {
			interrupt()
		}
	}
	r := qualify(ctx, t, ranks)
	wantFindings(t, r, false, "untested the job")
	if len(r.Rails[0].Tests) != 1 {
		t.Errorf("got %+v", r.Rails[0].Tests)
	}
}

// A forgetfulStore drops every write but the first.
type forgetfulStore struct{ held []byte }

func (*forgetfulStore) Size() int64  { return largestCopy }
func (*forgetfulStore) Close() error { return nil }

func (s *forgetfulStore) ReadAt(p []byte, off int64) (int, error) { return copy(p, s.held[off:]), nil }

func (s *forgetfulStore) WriteAt(p []byte, _ int64) (int, error) {
	if s.held == nil {
		s.held = Clone(p)
	}
	return len(p), nil
}

func TestBytesLeftByAnEarlierCopyDoNotPass(t *testing.T) {
	agent := Closing(t, Must(ferry.NewAgent("both", ferry.Config{})))
	p := &probe{agent: agent, local: Must(agent.Register(newMemory())), remote: Must(agent.Attach(new(forgetfulStore)))}
	_, _, err := p.roundTrip(t.Context(), page)
	Check(t, err)
	_, _, err = p.roundTrip(t.Context(), page)
	WantError(t, err, errWrongBytes)
}

func TestARouteFromAnotherAddressIsADetour(t *testing.T) {
	first, second := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
	if straight, other := detour(first, first), detour(second, first); straight != "" || other == "" {
		t.Errorf("got %q and %q", straight, other)
	}
}

func TestNICsAreEachTestedBetweenHosts(t *testing.T) {
	nictest.NeedNIC(t)
	nics := Must(findNICs(settingsWith(settings.RDMA)))
	r := qualify(t.Context(), t, hostsWith(t, nics, nics))
	wantFindings(t, r, true)
	if len(r.testedRails()) != len(nics) {
		t.Errorf("got %+v for %+v", r.Rails, nics)
	}
}
