package azure_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/azure"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	part  = 5 << 20
	large = 2*part + 1001 // three blocks
)

// A fixture is a container, an agent that copies, and a peer of that agent.
type fixture struct {
	*azuretest.Server
	*conformance.Pair
	container *azure.Container
}

func newFixture(t *testing.T, server *azuretest.Server, adjust ...func(*azure.Config)) *fixture {
	config := server.Config()
	config.PartSize = part
	for _, f := range adjust {
		f(&config)
	}
	pair := conformance.Harness{Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
	return &fixture{server, pair, Closing(t, Must(azure.NewContainer(server.Container, config)))}
}

func (s *fixture) blob(name string, size int) *ferry.Region {
	return Must(s.Initiator.Attach(Must(s.container.Blob(name, int64(size)))))
}

func (s *fixture) write(name string, content []byte) error {
	return s.Copy(s.blob(name, len(content)).All(), s.Local(content).All())
}

func (s *fixture) read(name string, size int) ([]byte, error) {
	content := make([]byte, size)
	return content, s.Copy(s.Local(content).All(), s.blob(name, size).All())
}

type backing struct {
	*azuretest.Server
	name string
}

func (b backing) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(b.Get(b.name)).ReadAt(p, off)
}

func (b backing) WriteAt(p []byte, off int64) (int, error) {
	content := b.Get(b.name)
	n := copy(content[off:], p)
	b.Put(b.name, content)
	return n, nil
}

// blobMaker returns a function that makes a blob and opens it.
func blobMaker(server *azuretest.Server) func(testing.TB, []byte) (ferry.Store, conformance.Backing) {
	var serial atomic.Int32
	return func(t testing.TB, content []byte) (ferry.Store, conformance.Backing) {
		b := backing{server, fmt.Sprint(serial.Add(1))}
		server.Put(b.name, content)
		container := Closing(t, Must(azure.NewContainer(server.Container, server.Config())))
		return Must(container.Open(Context(t), b.name)), b
	}
}

func TestConformance(t *testing.T) {
	newBlob := blobMaker(azuretest.New(t))
	conformance.Run(t, conformance.Harness{
		Config: func() ferry.Config { return ferry.Config{} }, Objects: true,
		NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			store, backing := newBlob(t, content)
			return Must(agent.Attach(store)), backing
		},
	})
}

func TestTheStoreContract(t *testing.T) {
	conformance.StoreHarness{New: blobMaker(azuretest.New(t))}.CheckRules(t)
}

func TestScatteredBlocksGoThereAndBack(t *testing.T) {
	for _, unchecked := range []bool{false, true} {
		s := newFixture(t, azuretest.New(t), func(c *azure.Config) { c.NoChecksums = unchecked })
		for _, size := range []int{1, large, part, part + 1} {
			content, pool := Noise(byte(size), size), s.Local(make([]byte, 2*size+8192))
			order := rand.Perm(2*size/4096 + 2)[:size/4096+1]
			scattered := ferry.Concat(pool.Blocks(4096).Pick(order[1:]), pool.Range(int64(order[0])*4096, int64(size%4096)))
			Check(t, s.Copy(scattered, s.Local(content).All()))

			region := s.blob("name", size)
			write := s.Start(region.All(), scattered, "")
			Check(t, write.Wait())
			if write.Stats().Path != "azure" || write.Stats().Bytes != int64(size) {
				t.Fatalf("got %+v", write.Stats())
			}
			WantBytes(t, s.Get("name"), content)

			back := make([]byte, size)
			clear(pool.Bytes())
			Check(t, errors.Join(s.Copy(scattered, region.Blocks(999)), s.Copy(s.Local(back).All(), scattered)))
			WantBytes(t, back, content)
		}
		Check(t, s.Copy(s.blob("name", 0).All(), ferry.List{}))
		WantBytes(t, s.Get("name"), nil)
	}
}

func TestABlobStandsForOneVersion(t *testing.T) {
	s := newFixture(t, azuretest.New(t))
	s.Put("name", []byte("old"))
	opened, memory := Must(s.Initiator.Attach(Must(s.container.Open(s.Ctx, "name")))), []byte("own")
	s.Put("name", []byte("new"))
	WantError(t, s.Copy(s.Local(make([]byte, 3)).All(), opened.All()), ferry.ErrRevoked, "replaced")

	Check(t, s.Copy(opened.All(), s.Local(memory).All()))
	clear(memory)
	Check(t, s.Copy(s.Local(memory).All(), opened.All()))
	WantBytes(t, memory, []byte("own"))
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	s := newFixture(t, azuretest.New(t))
	s.Put("short", Noise(1, 60))
	WantError(t, ErrOf(s.container.Open(s.Ctx, "absent")), ferry.ErrNotFound, "no such blob", `"absent"`)
	WantError(t, ErrOf(s.read("absent", large)), ferry.ErrNotFound, "no such blob")
	WantError(t, ErrOf(s.read("short", 100)), ferry.ErrRange, "only 60 of the 100 bytes")
	WantError(t, s.Copy(s.Local(make([]byte, 10)).All(), s.blob("short", 100).Range(80, 10)), ferry.ErrRange, "ends before")

	short := s.blob("short", 100)
	s.container = Closing(t, Must(azure.NewContainer("no-such", s.Config())))
	for _, err := range []error{
		ErrOf(s.container.Open(s.Ctx, "name")), ErrOf(s.container.Sizes(s.Ctx, []string{"name"})), ErrOf(s.read("name", 9)),
		s.write("name", Noise(1, 9)), s.write("name", Noise(1, large)), s.Copy(short.All(), s.blob("name", 100).All()),
	} {
		WantError(t, err, ferry.ErrNotFound, "no such container", `blob "name" of Azure container "no-such"`)
	}
}

func TestNamesAndMetadataStayText(t *testing.T) {
	s, metadata := newFixture(t, azuretest.New(t)), map[string]string{"mode": "a; b=%41", "a_1": "x", "a1": "y"}
	names := []string{"a b+c", "100%25", "q?comp=metadata&y#z", "dir/ü/名", `"<&>'`, "a//b", ".hidden/.x", "large"}
	for i, name := range names {
		content := Noise(1, i+1+i/7*large)
		made := Must(s.container.Blob(name, int64(len(content))))
		made.SetMetadata(metadata)
		Check(t, s.Copy(Must(s.Initiator.Attach(made)).All(), s.Local(content).All()))

		opened, got := Must(s.container.Open(s.Ctx, name)), make([]byte, len(content)+1)
		if n, err := opened.ReadAt(got, 0); n != len(content) || !errors.Is(err, io.EOF) || !maps.Equal(opened.Metadata(), metadata) {
			t.Fatalf("%q: got %d, %v and %v", name, n, err, opened.Metadata())
		}
		WantBytes(t, got[:len(content)], content)
	}
	if got := s.Names(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(names))) {
		t.Errorf("the container has %q", got)
	}
	got := Must(s.container.Sizes(s.Ctx, append(names, "a b c", "100%", "q", strings.Repeat("n", 1025))))
	if want := []int64{1, 2, 3, 4, 5, 6, 7, large + 8, azure.Missing, azure.Missing, azure.Missing, azure.Missing}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for cause, metadata := range map[string]map[string]string{"underscores": {"a-b": "x"}, "printable ASCII": {"a": "x\r\nx-ms-lease-id: 1"}} {
		refused := Must(s.container.Blob("refused", 1))
		refused.SetMetadata(metadata)
		WantError(t, s.Copy(Must(s.Initiator.Attach(refused)).All(), s.Local([]byte{1}).All()), nil, cause)
	}
}

func TestACompressedBlobArrivesAsItIsStored(t *testing.T) {
	s, packed := newFixture(t, azuretest.New(t)), new(bytes.Buffer)
	packer := gzip.NewWriter(packed)
	Check(t, errors.Join(ErrOf(packer.Write(Filled('x', 1000))), packer.Close()))
	s.Put("name", packed.Bytes())
	Must(s.Client.NewBlobClient("name").SetHTTPHeaders(s.Ctx, blob.HTTPHeaders{BlobContentEncoding: new("gzip")}, nil))
	WantBytes(t, Must(s.read("name", packed.Len())), packed.Bytes())

	s = newFixture(t, s.Server, func(c *azure.Config) {
		c.Options.Transport, c.NoChecksums = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, true
	})
	WantBytes(t, Must(s.read("name", packed.Len())), packed.Bytes())
}

func TestASASTokenGivesItsRightsAndNoOthers(t *testing.T) {
	server, content := azuretest.New(t), Noise(1, large)
	with := func(rights string) *fixture {
		return newFixture(t, server, func(c *azure.Config) { c.ConnectionString = server.WithSAS(rights) })
	}
	writer, reader := with("w"), with("r")
	Check(t, writer.write("a?b", content))
	WantBytes(t, Must(reader.read("a?b", large)), content)
	for _, err := range []error{reader.write("a?b", content), reader.write("a?b", content[:1]), ErrOf(writer.read("a?b", large))} {
		WantError(t, err, ferry.ErrDenied, "lack the permission")
		wantNoSecret(t, err, "sig=")
	}
}

func TestOnlyAPublicContainerIsReadUnsigned(t *testing.T) {
	server := azuretest.New(t)
	server.Put("name", Noise(1, 100))
	s := newFixture(t, server, func(c *azure.Config) { c.ConnectionString = "BlobEndpoint=" + server.Endpoint })
	WantError(t, ErrOf(s.read("name", 100)), ferry.ErrDenied)
	Must(s.Client.SetAccessPolicy(s.Ctx, &sdk.SetAccessPolicyOptions{Access: new(sdk.PublicAccessTypeBlob)}))
	WantBytes(t, Must(s.read("name", 100)), Noise(1, 100))
}

func TestAWrongKeyIsDenied(t *testing.T) {
	s := newFixture(t, azuretest.New(t), func(c *azure.Config) { c.ConnectionString += ";AccountKey=" + secret })
	s.Put("name", Noise(1, 100))
	for _, err := range []error{
		ErrOf(s.container.Open(s.Ctx, "name")), ErrOf(s.read("name", 9)), s.write("name", Noise(2, 9)), s.write("name", Noise(2, large)),
	} {
		WantError(t, err, ferry.ErrDenied, "wrong")
		wantNoSecret(t, err, secret)
	}
	WantBytes(t, s.Get("name"), Noise(1, 100))
}
