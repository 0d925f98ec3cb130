package s3_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A kind makes a region with some content, and returns a way to read it without Ferry.
type kind func(s *fixture, agent *ferry.Agent, name string, content []byte) (*ferry.Region, func() []byte)

func inFile(open func(path string, size int64) ferry.Store) kind {
	return func(s *fixture, agent *ferry.Agent, name string, content []byte) (*ferry.Region, func() []byte) {
		path := filepath.Join(s.t.TempDir(), name)
		Check(s.t, os.WriteFile(path, content, 0o600))
		return Must(agent.Attach(open(path, int64(len(content))))), func() []byte { return Must(os.ReadFile(path)) }
	}
}

var kinds = map[string]kind{
	"memory": func(_ *fixture, agent *ferry.Agent, _ string, content []byte) (*ferry.Region, func() []byte) {
		return Must(agent.Register(content)), func() []byte { return content }
	},
	"file": inFile(func(path string, _ int64) ferry.Store {
		return Must(file.Open(path, file.Options{Write: true, Direct: true}))
	}),
	"users": inFile(func(path string, size int64) ferry.Store {
		return conformance.SizedFile{File: Must(os.OpenFile(path, os.O_RDWR, 0)), Extent: size}
	}),
	"s3": func(s *fixture, agent *ferry.Agent, name string, content []byte) (*ferry.Region, func() []byte) {
		s.Put(name, content)
		return Must(agent.Attach(Must(s.bucket.Open(s.Ctx, name)))), func() []byte { return s.Get(name) }
	},
}

func TestAnyRegionIsCopiedToAnyOther(t *testing.T) {
	const size = part + 12_345
	server, content := s3test.Fake(t, nil), Noise(1, size)
	for from, source := range kinds {
		for to, destination := range kinds {
			for _, way := range []string{"local", "pulled", "pushed"} {
				t.Run(from+"_to_"+to+"_"+way, func(t *testing.T) {
					s := newFixture(t, server)
					reach := func(k kind, name string, content []byte, remote bool) (*ferry.Region, func() []byte) {
						if !remote {
							return k(s, s.Initiator, name, content)
						}
						r, read := k(s, s.Owner, name, content)
						_, r = s.Share(r.All())
						return r, read
					}
					src, _ := reach(source, "src", Clone(content), way == "pulled")
					dst, read := reach(destination, "dst", make([]byte, size), way == "pushed")
					request := s.Start(dst.Blocks(70_001), src.Blocks(4096), "")
					Check(t, request.Wait())
					WantBytes(t, read(), content)

					path := s.Peer.Path()
					if way == "local" {
						path = "local"
						for _, store := range []string{"file", "s3"} {
							if from == store || to == store {
								path = store
							}
						}
					}
					if stats := request.Stats(); stats.Path != path || stats.Bytes != size {
						t.Errorf("got %+v, want path %s", stats, path)
					}
				})
			}
		}
	}
}

// The store keeps no parts, and samples the heap as each comes.
func TestAnUploadsMemoryGrowsWithNeitherItsSizeNorItsParts(t *testing.T) {
	const size = 512 << 20
	live := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	var received, samples atomic.Int64
	var before uint64
	server := s3test.Fake(t, func(store http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodPut:
				if heap := live(); heap > before+size/16 {
					t.Errorf("the heap has grown by %d bytes", heap-before)
				}
				received.Add(Must(io.Copy(io.Discard, r.Body)))
				w.Header().Set("ETag", strconv.FormatInt(samples.Add(1), 10))
			case kindOf(r) == "CompleteMultipartUpload":
				_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><ETag>all</ETag></CompleteMultipartUploadResult>")
			default:
				store.ServeHTTP(w, r)
			}
		})
	})
	s := newFixture(t, server, func(c *s3.Config) { c.PartSize = size / 8 })
	sparse := filepath.Join(t.TempDir(), "sparse")
	Check(t, os.WriteFile(sparse, nil, 0o600))
	Check(t, os.Truncate(sparse, 1<<20))
	source := Must(s.Initiator.Attach(Must(file.Open(sparse, file.Options{}))))
	before = live()
	Check(t, s.Copy(s.object("key", size).All(), source.Strided(0, 1<<20, 0, size>>20)))
	if received.Load() != size {
		t.Fatalf("%d bytes have come", received.Load())
	}
}
