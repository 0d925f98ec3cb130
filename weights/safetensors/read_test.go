package safetensors

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
	"github.com/ferry-xfer/ferry/store/s3"
	"github.com/ferry-xfer/ferry/weights"
)

// The files in testdata come from the safetensors library, by write.py.
func TestEveryDTypeThatTheLibraryWritesIsReadUnderItsNameInTorch(t *testing.T) {
	agent := newAgent(t)
	for _, open := range []func(context.Context, *ferry.Agent, string, s3.Config) (*Checkpoint, error){Open, Load} {
		c := Closing(t, Must(open(Context(t), agent, "testdata", s3.Config{})))
		if len(c.Tensors()) != 23 {
			t.Fatalf("the tensors are %v", c.Tensors())
		}
		for _, tensor := range c.Tensors() {
			s := weights.Shard{Name: tensor.Name, DType: tensor.DType, Shape: tensor.Shape}
			want := make([]byte, Must(shard.Tensor{DType: shard.DType(s.DType), Shape: s.Shape}.Size()))
			for i := range want {
				want[i] = byte((len(s.Name) + i) % 251)
			}
			if ErrOf(shard.ParseDType(s.Name)) == nil {
				s.DType, s.Shape = weights.DType("torch."+s.Name), []int64{2, 3}
			}
			into := Closing(t, Must(agent.Register(make([]byte, len(want)))))
			Check(t, c.Read(Context(t), weights.Model{Buffers: []*ferry.Region{into}, Shards: []weights.Shard{s}}))
			WantBytes(t, into.Bytes(), want)
		}
	}
}

func TestNamesThatAFileHasApartAreNotReadIntoTiedShards(t *testing.T) {
	agent, path := newAgent(t), t.TempDir()+"/model.safetensors"
	file, _ := matrices(2, 1, 1)
	Check(t, os.WriteFile(path, []byte(file), 0o600))
	c, shape := Closing(t, Must(Open(Context(t), agent, path, s3.Config{}))), []int64{1, 1}
	shards := []weights.Shard{{Name: "0", DType: "U8", Shape: shape}, {Name: "1", DType: "U8", Shape: shape}}
	WantError(t, c.Read(Context(t), weights.Model{Buffers: []*ferry.Region{Must(agent.Alloc(1))}, Shards: shards}), ferry.ErrRange, "tied")
}

// matrices returns a file of tensors of bytes, named by their numbers, and their data.
func matrices(count, rows, columns int64) (file string, data []byte) {
	var members []string
	for i := range count {
		members = append(members, member(fmt.Sprint(i), "U8", fmt.Sprintf("[%d,%d]", rows, columns), i*rows*columns, (i+1)*rows*columns))
	}
	data = Noise(1, int(count*rows*columns))
	return fileOf(object(members...), string(data)), data
}

func TestReadGivesWhatSlicingWould(t *testing.T) {
	const count, rows, columns = 3, 5, fileGap + 1000
	content, data := matrices(count, rows, columns)
	ctx, agent := Context(t), newAgent(t)
	c := Closing(t, Must(Open(ctx, agent, TempFile(t, "m.safetensors", content), s3.Config{})))
	into := Closing(t, Must(agent.Alloc(int64(len(data)))))
	rapid.Check(t, func(t *rapid.T) {
		between := func(least, most int64) int64 { return rapid.Int64Range(least, most).Draw(t, "n") }
		model, want := weights.Model{Buffers: []*ferry.Region{into}}, []byte{}
		for i := range int64(count) {
			top, left := between(0, rows), between(0, columns)
			bottom, right := rows-between(0, rows-top), columns-between(0, columns-left)
			model.Shards = append(model.Shards, weights.Shard{
				Name: fmt.Sprint(i), DType: "U8", Shape: []int64{rows, columns},
				Start: []int64{top, left}, Extent: []int64{bottom - top, right - left}, Offset: int64(len(want)),
			})
			for row := top; row < bottom; row++ {
				want = append(want, data[(i*rows+row)*columns:][left:right]...)
			}
		}
		clear(into.Bytes())
		r := reader{Checkpoint: c, stepSize: between(2, 100) * 1000}
		if err := r.read(ctx, model); err != nil || !slices.Equal(into.Bytes()[:len(want)], want) {
			t.Fatalf("the bytes differ: %v", err)
		}
		if r.scratch != nil && r.scratch.Size() > r.stepSize {
			t.Fatalf("it took %d bytes of scratch memory", r.scratch.Size())
		}
	})
}

func TestColumnsOfAnObjectAreNotARequestForEachRow(t *testing.T) {
	var gets atomic.Int32
	server := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			gets.Add(1)
			next.ServeHTTP(w, r)
		})
	})
	content, data := matrices(1, 100, 10000)
	server.Put("m.safetensors", []byte(content))
	agent := newAgent(t)
	c := Closing(t, Must(Open(Context(t), agent, "s3://"+server.Bucket+"/m.safetensors", server.Config())))
	into := Closing(t, Must(agent.Alloc(100)))
	model := weights.Model{Buffers: []*ferry.Region{into}, Shards: []weights.Shard{{Name: "0", DType: "I8", Shape: []int64{100, 10000}, Start: []int64{0, 9999}}}}
	gets.Store(0)
	WantError(t, c.Read(Context(t), model), ferry.ErrRange, `tensor "0": its dtype is I8`)
	model.Shards[0].DType = "U8"
	Check(t, c.Read(Context(t), model))
	if gets.Load() != 1 || into.Bytes()[99] != data[len(data)-1] {
		t.Fatalf("%d requests gave %x", gets.Load(), into.Bytes())
	}
}

func TestLoadReadsALargeObjectOfARealStoreOnce(t *testing.T) {
	var sent atomic.Int64
	server := s3test.Real(t).Behind(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			if size, _ := strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64); r.Method == http.MethodGet {
				sent.Add(size)
			}
		})
	})
	content, _ := matrices(2, 10<<10, 1<<10)
	server.Put("a b/m+1.safetensors", []byte(content))
	c := Closing(t, Must(Load(Context(t), newAgent(t), "s3://"+server.Bucket+"/a b", server.Config())))
	WantBytes(t, c.Model().Buffers[0].Bytes(), []byte(content))
	Eventually(t, "the proxy to count the object", func() bool { return sent.Load() >= int64(len(content)) })
	if sent.Load() > int64(len(content))+4096 {
		t.Fatalf("the store sent %d bytes for an object of %d", sent.Load(), len(content))
	}
}

func TestOpenEndsWithItsContextWhileAHeaderStalls(t *testing.T) {
	ctx, cancel := context.WithCancel(Context(t))
	defer cancel()
	server := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Header.Get("Range"), "bytes=8-") {
				cancel()
				<-r.Context().Done()
			}
			next.ServeHTTP(w, r)
		})
	})
	server.Put("m.safetensors", []byte(holding("a")))
	agent := newAgent(t)
	opened := Begin(func() error { return ErrOf(Open(ctx, agent, "s3://"+server.Bucket+"/m.safetensors", server.Config())) })
	WantError(t, Await(t, opened, "Open to return"), context.Canceled)
}

func TestLoadRefusesWhatDoesNotFitInMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says how much memory is available")
	}
	const size = 15 << 40
	header := fileOf(object(member("w", "U8", fmt.Sprintf("[%d]", size), 0, size)), "")
	path := TempFile(t, "sparse.safetensors", header)
	if err := os.Truncate(path, int64(len(header))+size); err != nil {
		Lacks(t, "large sparse files", err)
	}
	WantError(t, ErrOf(Load(Context(t), newAgent(t), path, s3.Config{})), ErrTooLarge, path)
}
