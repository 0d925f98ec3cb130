package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	part  = 5 << 20
	large = 2*part + 1001 // three parts
)

// A fixture is a bucket, an agent that copies, and a peer of that agent.
type fixture struct {
	*s3test.Server
	*conformance.Pair
	bucket *s3.Bucket
	t      *testing.T
}

func newFixture(t *testing.T, server *s3test.Server, adjust ...func(*s3.Config)) *fixture {
	config := server.Config()
	config.PartSize = part
	for _, f := range adjust {
		f(&config)
	}
	pair := conformance.Harness{Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
	return &fixture{server, pair, newBucket(t, server.Bucket, config), t}
}

func newBucket(t testing.TB, name string, config s3.Config) *s3.Bucket {
	bucket := Must(s3.NewBucket(Context(t), name, config))
	t.Cleanup(func() { Check(t, bucket.Close()) })
	return bucket
}

func (s *fixture) object(key string, size int) *ferry.Region {
	return Must(s.Initiator.Attach(Must(s.bucket.Object(key, int64(size)))))
}

// theirs returns the initiator's region for the owner's objects, which are of one size.
func (s *fixture) theirs(size int, keys ...string) (*ferry.Share, *ferry.Region) {
	var objects []ferry.List
	for _, key := range keys {
		objects = append(objects, Must(s.Owner.Attach(Must(s.bucket.Object(key, int64(size))))).All())
	}
	return s.Share(ferry.Concat(objects...))
}

func (s *fixture) wantNoUploads() {
	s.t.Helper()
	out, err := s.Client.ListMultipartUploads(s.Ctx, &sdk.ListMultipartUploadsInput{Bucket: &s.Bucket})
	if err != nil && !strings.Contains(err.Error(), "NoSuchUpload") { // the fake's response before the first
		s.t.Fatal(err)
	}
	if err == nil && len(out.Uploads) > 0 {
		s.t.Fatalf("%d uploads have been left", len(out.Uploads))
	}
}

func onEveryServer(t *testing.T, test func(*testing.T, *s3test.Server)) {
	t.Run("fake", func(t *testing.T) { test(t, s3test.Fake(t, nil)) })
	t.Run("real", func(t *testing.T) { test(t, s3test.Real(t)) })
}

func TestConformance(t *testing.T) {
	if !Aside(t) {
		return
	}
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		if conformance.IsHelper() && strings.HasSuffix(t.Name(), "real") {
			Check(t, server.Remove()) // a helper process is killed, and would leave its own bucket behind
			server = s3test.Fake(t, nil)
		}
		var serial atomic.Int32
		conformance.Run(t, conformance.Harness{
			Config: func() ferry.Config { return ferry.Config{} }, Objects: true,
			NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
				b := backing{server, fmt.Sprint(serial.Add(1))}
				server.Put(b.key, content)
				return Must(agent.Attach(Must(newBucket(t, server.Bucket, server.Config()).Open(Context(t), b.key)))), b
			},
		})
	})
}

func TestTheStoreContract(t *testing.T) {
	if !Aside(t) {
		return
	}
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		var serial atomic.Int32
		conformance.StoreHarness{New: func(t testing.TB, content []byte) (ferry.Store, conformance.Backing) {
			b := backing{server, fmt.Sprint(serial.Add(1))}
			server.Put(b.key, content)
			return Must(newBucket(t, server.Bucket, server.Config()).Open(Context(t), b.key)), b
		}}.CheckRules(t)
	})
}

type backing struct {
	*s3test.Server
	key string
}

func (b backing) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(b.Get(b.key)).ReadAt(p, off)
}

func (b backing) WriteAt(p []byte, off int64) (int, error) {
	content := b.Get(b.key)
	n := copy(content[off:], p)
	b.Put(b.key, content)
	return n, nil
}

func TestScatteredBlocksGoThereAndBack(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		for _, checksums := range []bool{false, true} {
			s := newFixture(t, server, func(c *s3.Config) { c.Checksums = checksums })
			for _, size := range []int{1, 4096, part, part + 1, large} {
				content, pool := Noise(byte(size), size), s.Local(make([]byte, 2*size+8192))
				order := rand.Perm(2*size/4096 + 2)[:size/4096+1]
				scattered := ferry.Concat(pool.Blocks(4096).Pick(order[1:]), pool.Range(int64(order[0])*4096, int64(size%4096)))
				Check(t, s.Copy(scattered, s.Local(content).All()))

				key := fmt.Sprint(checksums, size)
				object := s.object(key, size)
				write := s.Start(object.All(), scattered, "")
				Check(t, write.Wait())
				if write.Stats().Path != "s3" || write.Stats().Bytes != int64(size) {
					t.Fatalf("got %+v", write.Stats())
				}
				WantBytes(t, s.Get(key), content)

				back := make([]byte, size)
				clear(pool.Bytes())
				Check(t, errors.Join(s.Copy(scattered, object.Blocks(999)), s.Copy(s.Local(back).All(), scattered)))
				WantBytes(t, back, content)
			}
			s.wantNoUploads()
		}
	})
}

func TestOneCopyWritesManyObjectsAndMemory(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		const objects, size = 40, 3000
		s, content, memory := newFixture(t, server), Noise(1, (objects+1)*size), make([]byte, size)
		lists := []ferry.List{s.Local(memory).Blocks(1000)}
		for i := range objects {
			lists = append(lists, s.object(fmt.Sprint(i), size+i).Strided(0, 1000, 1000, 3)) // less than the extent
		}
		order := rand.Perm(3 * (objects + 1))
		all := ferry.Concat(lists...).Pick(order)
		Check(t, s.Copy(ferry.Concat(all, s.object("empty", 0).All()), s.Local(content).Blocks(1000).Pick(order)))
		WantBytes(t, memory, content[:size])
		for i := range objects {
			WantBytes(t, s.Get(fmt.Sprint(i)), content[(i+1)*size:][:size])
		}
		WantBytes(t, s.Get("empty"), nil)

		back := make([]byte, len(content))
		Check(t, s.Copy(s.Local(back).Blocks(1000).Pick(order), all))
		WantBytes(t, back, content)
	})
}

func TestAPeerReadsAndWritesSharedObjects(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		s, content := newFixture(t, server), Noise(1, 2*large)
		_, remote := s.theirs(large, "first", "second")
		Check(t, s.Start(remote.All(), s.Local(content).Blocks(4096), "both").Wait())
		s.WantNotification("both")
		WantBytes(t, slices.Concat(s.Get("first"), s.Get("second")), content)

		back := make([]byte, 50*100)
		Check(t, s.Copy(s.Local(back).All(), remote.Strided(large-20_000, 100, 1000, 50)))
		for i := range 50 {
			WantBytes(t, back[i*100:][:100], content[large-20_000+i*1000:][:100])
		}
		Check(t, s.Copy(remote.Range(large, 5), s.Local([]byte("short")).All()))
		WantBytes(t, slices.Concat(s.Get("first"), s.Get("second")), append(content[:large], "short"...))

		_, empty := s.theirs(0, "empty")
		Check(t, s.Start(empty.All(), ferry.List{}, "made").Wait())
		s.WantNotification("made")
		WantBytes(t, s.Get("empty"), nil)
	})
}

func TestOtherWritesAreRefusedWithTheReason(t *testing.T) {
	s := newFixture(t, s3test.Fake(t, nil))
	s.Put("key", Noise(1, 100))
	s.Put("other", Noise(1, 100))
	_, remote := s.theirs(100, "key")
	mine, memory := s.object("key", 100), s.Local(make([]byte, 200))
	for _, r := range []*ferry.Region{mine, remote} {
		for reason, dst := range map[string]ferry.List{
			"a gap from offset 0 to 1":   r.Range(1, 99),
			"a gap from offset 10 to 20": r.Strided(0, 10, 20, 5),
			"overlap at offset 5":        ferry.Concat(r.Range(0, 10), r.Range(5, 10)),
			"pieces overlap":             r.Strided(0, 100, 0, 2),
		} {
			if r == mine {
				dst = ferry.Concat(s.object("other", 100).Range(0, 0), dst)
			}
			WantError(t, s.Copy(dst, memory.Range(0, dst.Size())), ferry.ErrRange, "one range of bytes from offset 0", reason)
		}
		WantError(t, ErrOf(s.Initiator.Prepare(conformance.Endless(r), conformance.Endless(s.Local(make([]byte, 100))))), ferry.ErrRange)
		// An empty copy is no write.
		Check(t, errors.Join(s.Copy(r.Range(0, 0), ferry.List{}), s.Copy(r.Blocks(10).Pick(nil), ferry.List{})))
	}
	WantError(t, s.Copy(ferry.Concat(s.object("other", 100).All(), mine.Range(1, 99)), memory.Range(0, 199)), ferry.ErrRange)
	WantError(t, ErrOf(s.Initiator.Share(mine.Range(50, 50), ferry.ShareOptions{Access: ferry.Write})), ferry.ErrRange, "gap")
	WantError(t, ErrOf(s.Initiator.Share(mine.Range(0, 50), ferry.ShareOptions{Access: ferry.Write})), ferry.ErrRange, "all 100 bytes")
	Must(s.Initiator.Share(mine.Range(50, 50), ferry.ShareOptions{Access: ferry.Read}))
	WantBytes(t, slices.Concat(s.Get("key"), s.Get("other")), slices.Concat(Noise(1, 100), Noise(1, 100)))
}

func TestAnObjectStandsForOneVersion(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		s := newFixture(t, server)
		s.Put("key", []byte("old"))
		opened, unread, memory := Must(s.Initiator.Attach(Must(s.bucket.Open(s.Ctx, "key")))), s.object("key", 3), []byte("own")
		s.Put("key", []byte("new"))
		local := s.Local(memory).All()
		WantError(t, s.Copy(s.Local(make([]byte, 3)).All(), opened.All()), ferry.ErrRevoked, "replaced")
		Check(t, s.Copy(s.Local(make([]byte, 3)).All(), unread.All()))

		Check(t, s.Copy(opened.All(), local))
		clear(memory)
		Check(t, s.Copy(local, opened.All()))
		WantBytes(t, memory, []byte("own"))
		WantError(t, s.Copy(local, unread.All()), ferry.ErrRevoked, "replaced")
	})
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		s := newFixture(t, server)
		s.Put("short", Noise(1, 60))
		memory, short := s.Local(make([]byte, large)), s.object("short", 100)
		for range 2 { // before and after the bucket is known to exist
			WantError(t, ErrOf(s.bucket.Open(s.Ctx, "absent")), ferry.ErrNotFound, "no such object", `"absent"`)
		}
		WantError(t, s.Copy(memory.Range(0, 9), s.object("absent", 9).All()), ferry.ErrNotFound, "no such object")
		WantError(t, s.Copy(memory.Range(0, 100), short.All()), ferry.ErrRange, "only 60 of the 100 bytes")
		WantError(t, s.Copy(memory.Range(0, 10), short.Range(80, 10)), ferry.ErrRange, "ends before")

		s.bucket = newBucket(t, "no-such-bucket", s.Config())
		WantError(t, ErrOf(s.bucket.Open(s.Ctx, "key")), ferry.ErrNotFound, "no such bucket", `"no-such-bucket"`)
		for range 3 { // the first response cancels the other requests, which must not pass for responses
			WantError(t, ErrOf(s.bucket.Sizes(s.Ctx, slices.Repeat([]string{"key"}, 100))), ferry.ErrNotFound, "no such bucket")
		}
		WantError(t, s.Copy(short.All(), s.object("key", 100).All()), ferry.ErrNotFound, `read object "key" of S3 bucket "no-such-bucket"`)
		WantError(t, s.Copy(memory.Range(0, 9), s.object("key", 9).All()), ferry.ErrNotFound, "no such bucket")
		if strings.HasSuffix(t.Name(), "fake") { // SeaweedFS makes the bucket that an administrator writes to
			for _, size := range []int64{9, large} {
				WantError(t, s.Copy(s.object("key", large).Range(0, size), memory.Range(0, size)), ferry.ErrNotFound, "no such bucket")
			}
		}
	})
}

func TestWrongCredentialsAreNamed(t *testing.T) {
	server := s3test.Real(t)
	server.Put("key", Noise(1, 100))
	for cause, keys := range map[string][2]string{
		"does not know the access key": {"unknown", s3test.SecretKey},
		"secret key does not match":    {s3test.AccessKey, "hunter2"},
	} {
		s := newFixture(t, server, func(c *s3.Config) { c.AWS.Credentials = credentials.NewStaticCredentialsProvider(keys[0], keys[1], "") })
		object, memory := s.object("key", large), s.Local(make([]byte, large))
		for _, err := range []error{
			ErrOf(s.bucket.Open(s.Ctx, "key")), ErrOf(s.bucket.Sizes(s.Ctx, []string{"key"})),
			s.Copy(memory.Range(0, 9), object.Range(0, 9)), s.Copy(object.Range(0, 9), memory.Range(0, 9)),
			s.Copy(object.Range(0, part), memory.Range(0, part)), s.Copy(object.All(), memory.All()),
		} {
			WantError(t, err, ferry.ErrDenied, "wrong credentials", cause)
			if strings.Contains(err.Error(), keys[1]) {
				t.Fatalf("%q has the secret", err)
			}
		}
	}
	WantBytes(t, server.Get("key"), Noise(1, 100))
}

func TestSizesMetadataAndOddKeys(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		s, metadata := newFixture(t, server), map[string]string{"mode": "644"}
		keys := []string{"a b+c", "100%25", "q?x=1&y#z", "dir/ü/名", `"<&>'`, "large"}
		for i, key := range keys {
			content := Noise(1, i+1+i/5*large)
			object := Must(s.bucket.Object(key, int64(len(content))))
			object.SetMetadata(metadata)
			Check(t, s.Copy(Must(s.Initiator.Attach(object)).All(), s.Local(content).All()))

			opened := Must(s.bucket.Open(s.Ctx, key))
			if !maps.Equal(opened.Metadata(), metadata) {
				t.Errorf("%q has %v", key, opened.Metadata())
			}
			got := make([]byte, len(content)+1)
			if n, err := opened.ReadAt(got, 0); n != len(content) || !errors.Is(err, io.EOF) {
				t.Fatalf("got %d and %v", n, err)
			}
			WantBytes(t, got[:len(content)], content)
			Check(t, opened.Close())
			WantError(t, ErrOf(opened.ReadAt(got, 0)), ferry.ErrClosed)
		}
		got := Must(s.bucket.Sizes(s.Ctx, append(keys, "a b c", "100%")))
		if want := []int64{1, 2, 3, 4, 5, large + 6, s3.Missing, s3.Missing}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestBadArgumentsAreRefused(t *testing.T) {
	s := newFixture(t, s3test.Fake(t, nil))
	WantError(t, ErrOf(s.bucket.Object(strings.Repeat("k", 1025), 0)), ferry.ErrLimit, "1025 bytes")
	WantError(t, ErrOf(s.bucket.Object("key", 1<<46)), ferry.ErrLimit, "10,000 parts")
	WantError(t, ErrOf(s.bucket.Object("key", -1)), ferry.ErrRange)
	WantError(t, ErrOf(s.bucket.Open(s.Ctx, "")), nil, "not empty")
	WantError(t, ErrOf(s.bucket.Open(s.Ctx, "\xff")), nil, "UTF-8")
	WantError(t, ErrOf(s3.NewBucket(s.Ctx, "", s.Config())), nil, "name is empty")
	for cause, config := range map[string]s3.Config{
		"PartSize": {PartSize: 4096}, "Concurrency": {Concurrency: -1}, "StallTimeout": {StallTimeout: -1}, "http://": {Endpoint: "127.0.0.1:9000"},
	} {
		WantError(t, ErrOf(s3.NewBucket(s.Ctx, "bucket", config)), nil, cause)
	}
}

func TestTheUsualConfigurationIsFound(t *testing.T) {
	server := s3test.Fake(t, nil)
	server.Put("key", Noise(1, 7))
	server.Setenv(t)
	if size := Must(newBucket(t, server.Bucket, s3.Config{}).Open(Context(t), "key")).Size(); size != 7 {
		t.Errorf("got %d bytes", size)
	}
}
