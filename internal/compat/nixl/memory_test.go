package nixl

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

func TestObjectsAreWrittenQueriedAndReadInPart(t *testing.T) {
	store, a := s3test.Fake(t, nil), start(t, "agent")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	Check(t, a.UseBucket(map[string]string{
		"bucket": store.Bucket, "endpoint_override": store.Endpoint, "access_key": s3test.AccessKey, "secret_key": s3test.SecretKey,
	}))
	Check(t, a.Register(addr.Registration{Kind: addr.Object, Rows: []addr.Row{{Device: 1}, {Len: 100, Device: 2}}, Texts: []string{"named", ""}, Backends: ucx}))
	memory := a.register(a.alloc(Noise(1, 300)))
	objects := Must(a.List("agent", addr.Object, []addr.Row{{Len: 200, Device: 1}, {}, {Len: 100, Device: 2}}))
	Check(t, a.run(Must(a.Prepare(objects, Must(a.List("", addr.DRAM, rowsOf(memory[:200], nil, memory[200:])))))))
	WantBytes(t, store.Get("2"), memory[200:])
	if sizes := Must(a.ObjectSizes(Context(t), []string{"named", "absent", strings.Repeat("k", 1025)})); !slices.Equal(sizes, []int64{200, s3.Missing, s3.Missing}) {
		t.Errorf("the sizes are %v", sizes)
	}

	r, got := a.prepareRead("agent", addr.Object, []addr.Row{{Addr: 50, Len: 100, Device: 1}})
	Check(t, a.run(r))
	WantBytes(t, got, memory[50:150])
	short, _ := a.prepareRead("agent", addr.Object, []addr.Row{{Addr: 150, Len: 100, Device: 1}})
	WantError(t, a.run(short), errs.ErrRange)
}

func TestGPUMemoryIsReadByAPeer(t *testing.T) {
	tensor := cudatest.Use(t).GPU(0).Tensor(Noise(1, 3000))
	owner, reader := start(t, "owner"), start(t, "reader")
	Check(t, owner.Register(addr.Registration{Kind: addr.VRAM, Rows: []addr.Row{{Addr: uint64(tensor.Start), Len: 3000}}, Backends: ucx}))
	reader.add(owner.Metadata())
	part := []addr.Row{{Addr: uint64(tensor.Start) + 1000, Len: 500}}
	r, got := reader.prepareRead("owner", addr.VRAM, part)
	Check(t, reader.run(r))
	WantBytes(t, got, Noise(1, 3000)[1000:1500])
	WantError(t, reader.Check("owner", addr.DRAM, part), errs.ErrNotFound)
}

func TestRMAStartsOnceAFrameHasValidatedTheRemoteKeysInMetadata(t *testing.T) {
	fabric := []string{"FERRY_TRANSPORT=fabric,tcp", "FERRY_FABRIC_PROVIDER=tcp"}
	owner, reader := start(t, "owner", fabric...), start(t, "reader", fabric...)
	memory := owner.register(owner.alloc(Noise(1, 64<<10)))
	reader.add(owner.Metadata())
	r, got := reader.prepareRead("owner", addr.DRAM, rowsOf(memory))
	Check(t, reader.run(r))
	if r.Stats().Path != "fabric" {
		Lacks(t, "libfabric", Must(reader.remote("owner")).peer.Fallback())
	}
	WantError(t, r.Fallback(), nil, "keys are valid")
	clear(got)
	Check(t, reader.run(r))
	if r.Fallback() != nil { // an older library copies every read, even with valid keys
		WantError(t, r.Fallback(), nil, "before libfabric 1.18")
	}
	WantBytes(t, got, memory)

	// This provider's keys outlast their registration, so the owner must know who has used them.
	owner.deregister(memory)
	WantError(t, reader.run(r), errs.ErrRevoked)
}

func TestAReusedFileDescriptorRefersToItsNewFile(t *testing.T) {
	a := start(t, "agent")
	open := func(content []byte) int {
		path := TempFile(t, "file", content)
		fd := Must(unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0))
		t.Cleanup(func() { Check(t, unix.Close(fd)) })
		return fd
	}
	fd := open(Noise(1, 200))
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: []addr.Row{{Len: 200, Device: uint64(fd)}}, Backends: posix}))
	Check(t, unix.Dup2(open(Noise(2, 100)), fd))
	smaller := []addr.Row{{Len: 100, Device: uint64(fd)}}
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: smaller, Backends: posix}))
	r, got := a.prepareRead("", addr.File, smaller)
	Check(t, a.run(r))
	WantBytes(t, got, Noise(2, 100))
}
