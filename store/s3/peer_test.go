package s3_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These tests have a peer between an object and the other side of a copy.

// overProxy gives the fixture agents that are connected by TCP, through a proxy.
func (s *fixture) overProxy() *fault.Proxy {
	config := ferry.Config{Transports: []ferry.Transport{ferry.TCP()}}
	owner := conformance.NewAgent(s.t, "owner", config)
	proxy := Must(fault.NewProxy(owner.Addr()))
	s.t.Cleanup(proxy.Close)
	s.Pair = conformance.Connect(s.t, conformance.NewAgent(s.t, "initiator", config), proxy.Reroute(owner.Ticket()))
	s.Owner = owner
	return proxy
}

func TestAPeersUploadStartsOverOnANewConnection(t *testing.T) {
	var calls atomic.Int32
	stall, entered := stalling()
	s := intercepted(t, "UploadPart", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("partNumber") == "1" && calls.Add(1) == 1 {
			stall(store, w, r)
		} else {
			store.ServeHTTP(w, r)
		}
	})
	proxy := s.overProxy()
	_, remote := s.theirs(large, "key")
	request := s.Start(remote.All(), s.Local(Noise(2, large)).All(), "once")
	Await(t, entered, "the first attempt")
	proxy.Reset(fault.Any)

	Check(t, request.Wait())
	s.WantNotification("once")
	s.WantNoNotification()
	WantBytes(t, s.Get("key"), Noise(2, large))
	s.wantNoUploads()
}

func TestAnUploadFromAPeerThatIsLostIsAborted(t *testing.T) {
	s := intercepted(t, "none", nil)
	proxy := s.overProxy()
	src := s.Remote(Noise(2, large)).All()
	proxy.StallAfter(part)
	request := s.Start(s.object("key", large).All(), src, "")
	Eventually(t, "the stall", proxy.Stalled)
	proxy.Close()
	WantError(t, request.Wait(), ferry.ErrPeerLost)
	s.wantOldObject()
}

func TestAnOwnerHearsOnceOfAWriteThatFailed(t *testing.T) {
	s := intercepted(t, "GetObject", func(_ http.Handler, w http.ResponseWriter, r *http.Request) {
		refuse(w, r, http.StatusForbidden, "AccessDenied")
	})
	conformance.WantEvent(t, s.Owner, ferry.PeerJoined, "initiator")
	share, revoked := s.Share(Must(s.Owner.Alloc(large)).All())
	WantError(t, s.Start(revoked.All(), s.object("key", large).All(), "refused").Wait(), ferry.ErrDenied, "AccessDenied")
	if event := conformance.WantEvent(t, s.Owner, ferry.CopyFailed, "initiator"); event.Share != share.Name() || string(event.Notify) != "refused" {
		t.Fatalf("got %+v", event)
	}

	// This one fails in a copy within the copy.
	Check(t, share.Close())
	s.bucket = newBucket(t, s.Bucket, s.Config())
	WantError(t, s.Start(revoked.All(), s.object("key", large).All(), "revoked").Wait(), ferry.ErrRevoked)
	if event := conformance.WantEvent(t, s.Owner, ferry.CopyFailed, "initiator"); string(event.Notify) != "revoked" {
		t.Fatalf("got %+v", event)
	}
}

// Each upload needs reads in the other direction, of a source that is staged too.
func TestUploadsInBothDirectionsLeaveRoomForEachOthersReads(t *testing.T) {
	for name, self := range map[string]bool{"two_agents": false, "one_agent": true} {
		t.Run(name, func(t *testing.T) {
			const count, size = 80, 1000
			s := newFixture(t, s3test.Fake(t, nil))
			s.Put("source", Noise(1, size))
			s.Pair = conformance.Harness{Self: self, Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
			back := *s
			back.Pair = s.Reversed()
			var requests []*ferry.Request
			for i := range 2 * count {
				side := []*fixture{s, &back}[i%2]
				_, remote := side.theirs(size, fmt.Sprint(i))
				requests = append(requests, Must(side.Initiator.Prepare(remote.All(), side.object("source", size).All())))
			}
			for _, request := range requests {
				Check(t, request.Start(s.Ctx, ferry.CopyOptions{}))
			}
			for i, request := range requests {
				Check(t, request.Wait())
				WantBytes(t, s.Get(fmt.Sprint(i)), Noise(1, size))
			}
		})
	}
}

func TestALaterWriteWaitsForAPeersCancelledUpload(t *testing.T) {
	hold, entered, release := blocking()
	s := intercepted(t, "PutObject", hold)
	defer release()
	_, remote := s.theirs(5, "key")
	first := s.Start(remote.All(), s.Local([]byte("first")).All(), "")
	Await(t, entered, "the first upload")
	Check(t, first.Close())
	second := s.Start(remote.All(), s.Local([]byte("later")).All(), "")
	WantPending(t, entered, "the later upload")
	release()
	Check(t, second.Wait())
	WantBytes(t, s.Get("key"), []byte("later"))
}

func TestClosingAShareWaitsForAnUploadThatMayTakeEffect(t *testing.T) {
	if !Aside(t) {
		return
	}
	hold, entered, release := blocking()
	s := intercepted(t, "PutObject", hold)
	defer release()
	share, remote := s.theirs(5, "key")
	s.Start(remote.All(), s.Local([]byte("first")).All(), "")
	Await(t, entered, "the upload")
	closed := Begin(share.Close)
	select {
	case <-closed:
		t.Fatal("Close has returned")
	case <-time.After(3 * time.Second): // longer than a local copy would wait
	}
	release()
	Check(t, Await(t, closed, "Close"))
	WantBytes(t, s.Get("key"), []byte("first"))
}

func TestANotificationWaitsForTheObjectToAppear(t *testing.T) {
	hold, entered, release := blocking()
	s := intercepted(t, "CompleteMultipartUpload", hold)
	defer release()
	request := s.Start(s.object("key", large).All(), s.Remote(Noise(2, large)).All(), "first")
	Await(t, entered, "the last request")
	later := Begin(func() error { return s.Peer.Notify(s.Ctx, []byte("second")) })
	WantPending(t, later, "the later notification")
	s.WantNoNotification()
	release()
	Check(t, errors.Join(request.Wait(), <-later))
	s.WantNotification("first")
	s.WantNotification("second")
}

func TestCancelledCopiesOfAPeersStalledObjectsHoldNothingUp(t *testing.T) {
	for name, self := range map[string]bool{"two_agents": false, "one_agent": true} {
		for _, kind := range []string{"GetObject", "UploadPart"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				stall, entered := stalling()
				s := intercepted(t, kind, stall)
				s.Pair = conformance.Harness{Self: self, Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
				_, remote := s.theirs(large, "key")
				dst, src := s.Local(make([]byte, large)).All(), remote.All()
				if kind == "UploadPart" {
					dst, src = src, dst
				}
				for range 3 { // if the slots of one were kept, the next would find none
					request := s.Start(dst, src, "")
					for range map[string]int{"GetObject": 16, "UploadPart": 3}[kind] {
						Await(t, entered, "a request")
					}
					Check(t, Await(t, Begin(request.Close), "the request to close"))
				}
				Check(t, s.Copy(s.Remote(make([]byte, 8)).All(), s.Local(make([]byte, 8)).All()))
				s.wantOldObject()
			})
		}
	}
}

func TestAStalledObjectLeavesRoomForOtherStores(t *testing.T) {
	stall, entered := stalling()
	s := intercepted(t, "GetObject", stall)
	_, remote := s.theirs(large, "key")
	for range 8 {
		s.Start(s.Local(make([]byte, large)).All(), remote.All(), "")
	}
	Await(t, entered, "a request")
	stored, _ := kinds["users"](s, s.Initiator, "store", Noise(1, 1000))
	Check(t, s.Copy(s.Remote(make([]byte, 1000)).All(), stored.All()))
}

func TestOddListsOfAPeersObjects(t *testing.T) {
	s, memory := newFixture(t, s3test.Fake(t, nil)), make([]byte, 5)
	s.Put("key", []byte("0123456789"))
	share, one := s.theirs(10, "key")
	_, empty := s.theirs(0, "empty")
	Check(t, s.Copy(ferry.Concat(s.Remote(memory).All(), one.Range(0, 0), empty.All()), s.Local([]byte("bytes")).All()))
	WantBytes(t, slices.Concat(memory, s.Get("key"), s.Get("empty")), []byte("bytes0123456789"))

	two := Must(s.Peer.Open(s.Ctx, share.Name()))
	Check(t, s.Copy(ferry.Concat(one.Range(0, 5), two.Range(5, 5)), s.Local([]byte("abcdefghij")).All()))
	WantBytes(t, s.Get("key"), []byte("abcdefghij"))
}
