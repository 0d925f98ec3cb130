package metrics_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

// large is several chunks on every path.
const large = 3 << 20

func attachFile(t *testing.T, agent *ferry.Agent) *ferry.Region {
	return Must(agent.Attach(Must(file.Open(filepath.Join(t.TempDir(), "file"), file.Options{Create: true, Size: large}))))
}

func TestCopiesWithAPeerAreCountedAtBothEnds(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		remote, local := p.Remote(make([]byte, large)), p.Local(make([]byte, large))
		small := Must(p.Initiator.Prepare(remote.Range(0, 8), local.Range(0, 8)))
		for range 5 {
			Check(t, small.Start(p.Ctx, noOptions))
			Check(t, small.Wait())
		}
		Check(t, p.Start(remote.All(), local.All(), "part of the write").Wait())
		Check(t, p.Copy(local.All(), remote.All()))
		Check(t, p.Copy(local.Range(0, 0), remote.Range(0, 0)))
		Check(t, p.Peer.Notify(p.Ctx, []byte("hello")))

		wantSeries(t, p.Initiator, series{
			"requests_total{write,PATH}": 6, "request_bytes_total{write,PATH}": large + 40,
			"requests_total{read,PATH}": 2, "request_bytes_total{read,PATH}": large,
			"requests_total{notify,PATH}": 1, "request_bytes_total{notify,PATH}": 5,
			"peers{PATH}": 1, "regions": 1,
		}.on(path))
		wantSeries(t, p.Owner, series{
			"served_bytes_total{write,PATH}": large + 40, "served_bytes_total{read,PATH}": large,
			"peers{PATH}": 1, "regions": 1, "shares": 1,
		}.on(path))
	})
}

func TestAnAgentThatIsItsOwnPeerCountsBothEnds(t *testing.T) {
	p := newPair(t, "local")
	Check(t, p.Copy(p.Remote(make([]byte, 8)).All(), p.Local(make([]byte, 8)).All()))
	wantSeries(t, p.Owner, series{
		"requests_total{write,local}": 1, "request_bytes_total{write,local}": 8, "served_bytes_total{write,local}": 8,
		"peers{local}": 1, "regions": 2, "shares": 1,
	})
}

func TestLocalCopiesAreCountedByStore(t *testing.T) {
	agent, ctx := conformance.NewAgent(t, "agent", ferry.Config{}), Context(t)
	a, b, stored := Must(agent.Alloc(large)), Must(agent.Alloc(large)), attachFile(t, agent)
	for range 100 {
		Check(t, agent.Copy(ctx, a.Range(0, 8), b.Range(0, 8), noOptions))
	}
	Check(t, agent.Copy(ctx, a.All(), b.All(), noOptions))
	WantError(t, agent.Copy(ctx, a.Range(0, 8), stored.Range(0, 8), noOptions), ferry.ErrRange) // it is still empty
	Check(t, agent.Copy(ctx, stored.All(), a.All(), noOptions))
	Check(t, agent.Copy(ctx, b.All(), stored.All(), noOptions))
	wantSeries(t, agent, series{
		"requests_total{copy,local}": 101, "request_bytes_total{copy,local}": large + 800,
		"requests_total{copy,file}": 3, "request_bytes_total{copy,file}": 2 * large, "request_errors_total{range,copy,file}": 1,
		"regions": 3,
	})
}

func TestAPeersFileIsCountedOnThePeersPath(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		_, remote := p.Share(attachFile(t, p.Owner).All())
		local := p.Local(make([]byte, large))
		WantError(t, p.Copy(local.Range(0, 8), remote.Range(0, 8)), ferry.ErrRange)
		Check(t, p.Copy(remote.All(), local.All()))
		Check(t, p.Copy(local.All(), remote.All()))
		wantSeries(t, p.Owner, series{
			"served_bytes_total{write,PATH}": large, "served_bytes_total{read,PATH}": large,
			"refusals_total{range,read,PATH}": 1, "refused_bytes_total{read,PATH}": 8,
			"peers{PATH}": 1, "regions": 1, "shares": 1,
		}.on(path))
	})
}

func TestACopyWithChildRequestsIsCountedOnce(t *testing.T) {
	server := s3test.Fake(t, nil)
	bucket := Closing(t, Must(s3.NewBucket(Context(t), server.Bucket, server.Config())))
	p := newPair(t, "tcp")
	object := Must(p.Initiator.Attach(Must(bucket.Object("mine", large))))
	memory := p.Remote(make([]byte, large))
	_, theirs := p.Share(Must(p.Owner.Attach(Must(bucket.Object("theirs", large)))).All())
	local := p.Local(make([]byte, large))

	Check(t, p.Copy(object.All(), memory.All())) // by child reads, for the checksum and again for the upload
	Check(t, p.Copy(memory.All(), object.All())) // by child writes
	Check(t, p.Copy(theirs.All(), local.All()))  // by a delegated write
	Check(t, p.Copy(local.All(), object.All()))
	wantSeries(t, p.Initiator, series{
		"requests_total{read,tcp}": 1, "request_bytes_total{read,tcp}": large,
		"requests_total{write,tcp}": 2, "request_bytes_total{write,tcp}": 2 * large,
		"requests_total{copy,s3}": 1, "request_bytes_total{copy,s3}": large,
		"peers{tcp}": 1, "regions": 2,
	})
	wantSeries(t, p.Owner, series{
		"served_bytes_total{read,tcp}": 2 * large, "served_bytes_total{write,tcp}": 2 * large,
		"peers{tcp}": 1, "regions": 2, "shares": 2,
	})
}

func TestTransfersThatFailAtStartAreCounted(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
		late, cancel := context.WithDeadline(p.Ctx, time.Time{}.Add(1))
		defer cancel()
		write := Must(p.Initiator.Prepare(remote.All(), local.All()))
		WantError(t, write.Start(Cancelled(), noOptions), context.Canceled)
		WantError(t, write.Start(late, noOptions), context.DeadlineExceeded)
		WantError(t, p.Peer.Notify(p.Ctx, make([]byte, 16<<20)), ferry.ErrLimit)
		WantError(t, p.Initiator.Copy(p.Ctx, local.All(), local.All(), ferry.CopyOptions{Notify: []byte{1}}), ferry.ErrRange)
		Check(t, local.Close())
		WantError(t, write.Start(p.Ctx, noOptions), ferry.ErrClosed)
		wantSeries(t, p.Initiator, series{
			"requests_total{write,PATH}": 3, "request_errors_total{canceled,write,PATH}": 1,
			"request_errors_total{deadline,write,PATH}": 1, "request_errors_total{closed,write,PATH}": 1,
			"requests_total{notify,PATH}": 1, "request_errors_total{limit,notify,PATH}": 1,
			"requests_total{copy,local}": 1, "request_errors_total{range,copy,local}": 1,
			"peers{PATH}": 1,
		}.on(path))
	})
}

func TestTheHistogramHoldsTheDurationsOfTheTransfersThatSucceeded(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		write := Must(p.Initiator.Prepare(p.Remote(make([]byte, 8)).All(), p.Local(make([]byte, 8)).All()))
		WantError(t, write.Start(Cancelled(), noOptions), context.Canceled)
		want, sum := make(series), time.Duration(0)
		for range 50 {
			Check(t, write.Start(p.Ctx, noOptions))
			Check(t, write.Wait())
			took := write.Stats().Duration
			sum += took
			for bound := time.Microsecond; bound < 20*time.Second; bound *= 4 {
				name := fmt.Sprintf("request_duration_seconds_bucket{write,PATH,%v}", float64(bound)/1e9)
				want[name] += 0
				if took <= bound {
					want[name]++
				}
			}
		}
		want["request_duration_seconds_bucket{write,PATH,+Inf}"], want["request_duration_seconds_count{write,PATH}"] = 50, 50
		want["request_duration_seconds_sum{write,PATH}"] = float64(sum) / 1e9
		got := scrape(t, p.Initiator)
		for name, value := range want.on(path) {
			if have, ok := got[name]; !ok || have != value {
				t.Errorf("%s is %v, want %v; it exists: %v", name, have, value, ok)
			}
		}
	})
}
