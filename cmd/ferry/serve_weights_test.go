package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

// matrixHeader is the start of a safetensors file with one tensor of bytes.
func matrixHeader(name string, rows, columns int64) []byte {
	header := fmt.Sprintf(`{%q:{"dtype":"U8","shape":[%d,%d],"data_offsets":[0,%d]}}`, name, rows, columns, rows*columns)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

// subscribe returns the bytes of some shards, which lie end to end. Its subscriber stays until the test ends.
func subscribe(t *testing.T, config ferry.Config, seed string, shards ...weights.Shard) ([]byte, error) {
	var size int64
	for i, s := range shards {
		shards[i].Offset = size
		size += s.Extent[0] * s.Extent[1]
	}
	agent := Closing(t, Must(ferry.NewAgent("replica", config)))
	memory := Must(agent.Register(make([]byte, size)))
	subscriber, err := weights.NewSubscriber(agent, "llama", weights.Model{Buffers: []*ferry.Region{memory}, Shards: shards},
		weights.SubscriberConfig{Discovery: weights.Discovery{Seeds: []string{seed}}})
	if err != nil {
		return nil, err
	}
	_, err = Closing(t, subscriber).Update(Context(t))
	return memory.Bytes(), err
}

func TestAHundredReplicasReadTheBucketOnce(t *testing.T) {
	t.Parallel()
	const rows, columns = 60, 1000
	var sent atomic.Int64
	server := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(countedResponse{w, &sent}, r)
		})
	})
	up, down := Noise(1, rows*columns), Noise(2, rows*columns)
	server.Put("llama/1.safetensors", slices.Concat(matrixHeader("up", rows, columns), up))
	server.Put("llama/2.safetensors", slices.Concat(matrixHeader("down", rows, columns), down))
	server.Put("llama/model.safetensors.index.json", []byte(`{"weight_map": {"up": "1.safetensors", "down": "2.safetensors"}}`))
	sent.Store(0)

	const secret = "the secret that both sides have"
	sh := terminal{t, t.TempDir(), append(server.Env(), "FERRY_SECRET="+secret)}
	seed := sh.start(sh.ferry("serve", "--weights", "llama", "s3://"+server.Bucket+"/llama"))
	var replicas errgroup.Group
	replicas.SetLimit(10) // so that most join late
	for i := range 100 {
		replicas.Go(func() error {
			ranks := 1 + i%7
			top, height := weights.Split(rows, i/7%ranks, ranks)
			left, width := weights.Split(columns, i/7%ranks, ranks)
			want := slices.Clone(up[top*columns:][:height*columns])
			for row := range slices.Chunk(down, columns) {
				want = append(want, row[left:][:width]...)
			}
			shape := []int64{rows, columns}
			got, err := subscribe(t, ferry.Config{Secret: []byte(secret), Transports: []ferry.Transport{ferry.TCP()}}, seed,
				weights.Shard{Name: "up", DType: "U8", Shape: shape, Start: []int64{top, 0}, Extent: []int64{height, columns}},
				weights.Shard{Name: "down", DType: "U8", Shape: shape, Start: []int64{0, left}, Extent: []int64{rows, width}})
			if err == nil && !bytes.Equal(got, want) {
				err = fmt.Errorf("replica %d has the wrong bytes", i)
			}
			return err
		})
	}
	Check(t, replicas.Wait())
	// The rest is the listing, the index and the headers.
	if extra := sent.Load() - 2*rows*columns; extra < 0 || extra > 4096 {
		t.Fatalf("the store sent %d bytes for a model of %d", sent.Load(), 2*rows*columns)
	}
}

type countedResponse struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w countedResponse) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func TestACheckpointThatDoesNotFitInMemoryIsServedFromItsFiles(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says how much memory is available")
	}
	const rows, columns = 15 << 20, 1 << 20
	header := matrixHeader("w", rows, columns)
	path := TempFile(t, "sparse.safetensors", slices.Concat(header, []byte("first")))
	if err := os.Truncate(path, int64(len(header))+rows*columns); err != nil {
		Lacks(t, "large sparse files", err)
	}
	sh := terminal{T: t}
	seed := sh.start(sh.ferry("serve", "--weights", "llama", path))
	got := Must(subscribe(t, ferry.Config{}, seed, weights.Shard{Name: "w", DType: "U8", Shape: []int64{rows, columns}, Extent: []int64{2, 5}}))
	WantBytes(t, got, []byte("first\x00\x00\x00\x00\x00"))
}

func TestServeSaysWhyItCannotPublish(t *testing.T) {
	t.Parallel()
	sh, path := terminal{T: t}, TempFile(t, "m.safetensors", matrixHeader("w\x1b[2J", 2, 2))
	sh.fails(strconv.Quote(path)+": bad range: the header is malformed", "serve", "--weights", "llama", path)
	sh.fails("give --weights MODEL", "serve", path)
	sh.fails("--write has no effect", "serve", "--write", "--weights", "llama", path)
}
