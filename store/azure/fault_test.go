package azure_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/azure"
)

// These tests intercept Ferry's requests to Azurite.

// An interceptor responds to a request, perhaps by way of the store.
type interceptor func(store http.Handler, w http.ResponseWriter, r *http.Request)

// The kinds of request.
const (
	get      = "GET "
	putBlob  = "PUT "
	putBlock = "PUT block"
	commit   = "PUT blocklist"
)

// sizeFor is that of a blob whose upload makes a kind of request.
var sizeFor = map[string]int{putBlob: 1000, putBlock: large, commit: large}

// intercepted returns a fixture whose first n requests of a kind go to m.
func intercepted(t *testing.T, kind string, n int32, m interceptor, adjust ...func(*azure.Config)) *fixture {
	var seen atomic.Int32
	t.Cleanup(func() {
		if !t.Skipped() && seen.Load() == 0 {
			t.Errorf("no request was a %s", kind)
		}
	})
	return newFixture(t, azuretest.New(t).Behind(t, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if r.Method+" "+r.URL.Query().Get("comp") == kind && seen.Add(1) <= n {
			m(store, w, r)
		} else {
			store.ServeHTTP(w, r)
		}
	}), adjust...)
}

// editing passes a response on with another body, under the length of its own.
func editing(edit func(body []byte) []byte) interceptor {
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		response := httptest.NewRecorder()
		store.ServeHTTP(response, r)
		maps.Copy(w.Header(), response.Header())
		w.WriteHeader(response.Code)
		_, _ = w.Write(edit(response.Body.Bytes()))
		w.(http.Flusher).Flush()
	}
}

func flip(body []byte) []byte {
	body[len(body)/2] ^= 1
	return body
}

// stalling never ends its response. A GET gets the start of its body.
func stalling(store http.Handler, w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	if r.Method == http.MethodGet {
		editing(func(body []byte) []byte { return body[:100] })(store, w, r)
	}
	<-r.Context().Done()
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
}

func TestABitFlippedOnTheWayUpIsNeverStored(t *testing.T) {
	damage := func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(flip(body)))
		store.ServeHTTP(w, r)
	}
	for _, kind := range []string{putBlob, putBlock} {
		content, once, always := Noise(1, sizeFor[kind]), intercepted(t, kind, 1, damage), intercepted(t, kind, 100, damage)
		Check(t, once.write("name", content))
		WantBytes(t, once.Get("name"), content)
		always.Put("name", []byte("old"))
		WantError(t, always.write("name", content), nil, "damaged")
		WantBytes(t, always.Get("name"), []byte("old"))
	}
}

func TestABitFlippedOnTheWayDownIsDetected(t *testing.T) {
	for _, c := range []struct {
		checksum string
		size     int
		theirs   bool
		partSize int64
	}{{"MD5", 1000, false, part}, {"CRC32", large, false, part}, {"CRC32", large, false, large}, {"MD5", large, true, part}} {
		s, content := intercepted(t, get, 1, editing(flip), func(config *azure.Config) { config.PartSize = c.partSize }), Noise(1, c.size)
		if c.theirs {
			s.Put("name", content)
		} else {
			Check(t, newFixture(t, s.Server).write("name", content))
		}
		WantError(t, ErrOf(s.read("name", c.size)), nil, "checksum did not match", c.checksum)
		WantBytes(t, Must(s.read("name", c.size)), content)
	}
}

func TestABlobWithoutChecksumsIsRead(t *testing.T) {
	server, content := azuretest.New(t), Noise(1, large)
	Check(t, newFixture(t, server).write("name", Noise(2, large)))
	Check(t, newFixture(t, server, func(c *azure.Config) { c.NoChecksums = true }).write("name", content))
	Must(server.Client.NewPageBlobClient("pages").Create(Context(t), 2*part, nil))
	s := newFixture(t, server)
	WantBytes(t, Must(s.read("name", large)), content)
	WantBytes(t, Must(s.read("pages", 2*part)), make([]byte, 2*part))
}

// That is how blobfuse writes into a blob.
func TestABlockThatIsRewrittenUnderItsIDIsNoMismatch(t *testing.T) {
	s, content := newFixture(t, azuretest.New(t)), Noise(1, large)
	Check(t, s.write("name", content))
	if metadata := Must(s.container.Open(s.Ctx, "name")).Metadata(); len(metadata) > 0 {
		t.Errorf("the user's metadata is %v", metadata)
	}
	client := s.Client.NewBlockBlobClient("name")
	var ids []string
	for _, block := range Must(client.GetBlockList(s.Ctx, blockblob.BlockListTypeCommitted, nil)).CommittedBlocks {
		ids = append(ids, *block.Name)
	}
	Must(client.StageBlock(s.Ctx, ids[0], streaming.NopCloser(bytes.NewReader(flip(content[:part]))), nil))
	Must(client.CommitBlockList(s.Ctx, ids, nil))
	WantBytes(t, Must(s.read("name", large)), content)
}

func TestABusyStoreDoesNotTurnTheCheckOff(t *testing.T) {
	s := intercepted(t, "GET blocklist", 100, func(_ http.Handler, w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusTooManyRequests, "ServerBusy")
	})
	Check(t, s.write("name", Noise(1, large)))
	WantError(t, ErrOf(s.read("name", large)), nil, "overloaded")
}

func TestARequestThatFailsIsTriedAgain(t *testing.T) {
	for name, fault := range map[string]interceptor{
		"stalled": stalling,
		"busy":    func(_ http.Handler, w http.ResponseWriter, _ *http.Request) { refuse(w, 503, "ServerBusy") },
		"broken off": func(_ http.Handler, _ http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, 500)
			panic(http.ErrAbortHandler)
		},
		"response lost": func(store http.Handler, _ http.ResponseWriter, r *http.Request) {
			store.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		},
	} {
		for _, kind := range []string{get, putBlob, putBlock, commit} {
			t.Run(name+" "+kind, func(t *testing.T) {
				s := intercepted(t, kind, 1, fault, func(c *azure.Config) {
					c.Options.Retry.MaxRetries = 50 // on a busy machine other attempts stall too
					if name == "stalled" {
						c.StallTimeout = 300 * time.Millisecond
					}
				})
				content := Noise(1, cmp.Or(sizeFor[kind], 1000))
				Check(t, s.write("name", content))
				WantBytes(t, Must(s.read("name", len(content))), content)
			})
		}
	}
}

func TestAReadNeverMixesVersions(t *testing.T) {
	var s *fixture
	s = intercepted(t, get, 1, editing(func(body []byte) []byte {
		s.Put("name", Noise(2, 1000))
		return body[:100]
	}))
	s.Put("name", Noise(1, 1000))
	WantError(t, ErrOf(s.read("name", 1000)), ferry.ErrRevoked, "replaced")
}

func TestAnUploadOutlastsAnotherWriter(t *testing.T) {
	var other *fixture
	overtake := func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if err := other.write("name", Noise(2, part+1)); err != nil {
			t.Error(err)
		}
		store.ServeHTTP(w, r)
	}
	s, content := intercepted(t, commit, 1, overtake), Noise(1, large)
	other = newFixture(t, s.Server)
	write := s.Start(s.blob("name", large).All(), s.Local(content).All(), "")
	Check(t, write.Wait())
	WantBytes(t, s.Get("name"), content)
	if write.Stats().Bytes != large {
		t.Errorf("got %+v", write.Stats())
	}
}

func TestACancelledWriteWaitsForARequestThatMayTakeEffect(t *testing.T) {
	for _, kind := range []string{putBlob, commit} {
		entered, proceed := make(chan struct{}), make(chan struct{})
		release := sync.OnceFunc(func() { close(proceed) })
		s := intercepted(t, kind, 1, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
			r.Body = io.NopCloser(bytes.NewReader(Must(io.ReadAll(r.Body))))
			close(entered)
			<-proceed
			store.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
		})
		t.Cleanup(release)
		ctx, cancel := context.WithCancel(s.Ctx)
		first := Begin(func() error {
			return s.Initiator.Copy(ctx, s.blob("name", sizeFor[kind]).All(), s.Local(Noise(1, sizeFor[kind])).All(), ferry.CopyOptions{})
		})
		Await(t, entered, "the request")
		cancel()
		later := Begin(func() error {
			<-first
			return s.write("name", []byte("later"))
		})
		time.Sleep(10 * Pause)
		WantPending(t, later, "the later write")
		release()
		Check(t, Await(t, later, "the later write"))
		WantBytes(t, s.Get("name"), []byte("later"))
	}
}

func TestClosingEndsARequestThatHasStalled(t *testing.T) {
	for _, kind := range []string{get, putBlock} {
		entered := make(chan struct{})
		s := intercepted(t, kind, 1, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
			close(entered)
			stalling(store, w, r)
		}, func(c *azure.Config) { c.StallTimeout = time.Hour })
		s.Put("name", Noise(1, 1000))
		copied := Begin(func() error {
			if kind == get {
				return ErrOf(s.read("name", 1000))
			}
			return s.write("name", Noise(2, large))
		})
		Await(t, entered, "the request")
		Check(t, s.container.Close())
		WantError(t, Await(t, copied, "the copy"), ferry.ErrClosed)
		WantError(t, s.write("name", Noise(2, 9)), ferry.ErrClosed)
		WantBytes(t, s.Get("name"), Noise(1, 1000))
	}
}
