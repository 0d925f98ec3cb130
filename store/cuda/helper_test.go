package cuda_test

import (
	"bytes"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

const (
	helperVariable = "FERRY_TEST_CUDA_HELPER"
	blockSize      = 256
	poolBlocks     = 5000 // more than fit in a share descriptor, a delegated write or a step
	poolSize       = poolBlocks * blockSize
)

var mappable = ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write, Mappable: true}

// A helper is another process, with an agent and a pool of GPU memory that starts as Noise(1) and is shared as mappable.
type helper struct {
	*fault.Process
	*conformance.Pair // with the helper as the owner
	fixture           fixture
	client            *rpc.Client
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func newFixtureWithoutTimeout(t testing.TB, driver cudatest.Driver) fixture {
	return fixture{conformance.NewAgent(t, "agent", ferry.Config{PeerTimeout: time.Hour}), t, driver.For(t)}
}

// newHelper runs the test again as other as this call, which in the helper never returns.
func newHelper(t *testing.T, s fixture, prepare ...func(*exec.Cmd)) *helper {
	if os.Getenv(helperVariable) != "" {
		server := rpc.NewServer()
		Check(t, server.Register(&Helper{fixture: s}))
		server.ServeConn(pipes{os.Stdin, os.NewFile(3, "replies")})
		os.Exit(0)
	}
	command := exec.Command(Must(os.Executable()), "-test.run", PatternOf(t))
	replies, theirEnd, err := os.Pipe()
	Check(t, err)
	command.Env = append(os.Environ(), helperVariable+"=1", RaceOptions("halt_on_error=1"))
	command.Stdout, command.Stderr, command.ExtraFiles = os.Stderr, os.Stderr, []*os.File{theirEnd}
	for _, f := range prepare {
		f(command)
	}
	w := &helper{fixture: s, client: rpc.NewClient(pipes{replies, Must(command.StdinPipe())})}
	w.Process = Must(fault.Start(command))
	t.Cleanup(func() { Check(t, errors.Join(w.Kill(), theirEnd.Close(), replies.Close())) })
	w.Pair = conformance.Connect(t, s.Agent, w.do("Begin", 0))
	return w
}

func (w *helper) do(method string, n int) (answer string) {
	w.fixture.t.Helper()
	Check(w.fixture.t, Await(w.fixture.t, w.client.Go("Helper."+method, n, &answer, nil).Done, "the helper").Error)
	return answer
}

func (w *helper) pool() *ferry.Region { return Must(w.Peer.Open(w.Ctx, mappable.Name)) }

// Helper is the other end, which net/rpc needs exported.
type Helper struct {
	fixture
	pool    tensor
	segment *cudatest.Segment // of the pool, once Expand has been called
	share   *ferry.Share

	resume  func()
	queries int
}

// Begin answers with the ticket. The pool is on the last GPU.
func (w *Helper) Begin(_ int, ticket *string) (err error) {
	w.pool = w.tensor(Must(w.driver.Count())-1, Noise(1, poolSize))
	w.share, err = w.Share(w.pool.All(), mappable)
	*ticket = w.Ticket()
	return errors.Join(err, w.share.Fallback())
}

// Expand shares, as "segment", a new pool from cuMemMap.
func (w *Helper) Expand(int, *string) error {
	e := w.expandable(Must(w.driver.Count())-1, Noise(1, poolSize), true)
	w.pool, w.segment = e.tensor, e.segment
	w.share = Must(w.Share(w.pool.All(), ferry.ShareOptions{Name: "segment", Access: mappable.Access, Mappable: true}))
	return w.share.Fallback()
}

// Sleep takes the memory of that pool away.
func (w *Helper) Sleep(int, *string) error {
	w.segment.Unmap()
	return nil
}

// Wake gives it new memory, and fills that.
func (w *Helper) Wake(seed int, _ *string) error {
	w.segment.Map(granulesFor(w.segment, poolSize))
	return ErrOf(w.pool.WriteAt(Noise(byte(seed), poolSize), 0))
}

// Want checks the pool.
func (w *Helper) Want(seed int, _ *string) error { return wantNoise(w.pool, seed) }

func wantNoise(m tensor, seed int) error {
	if !bytes.Equal(m.content(), Noise(byte(seed), poolSize)) {
		return errors.New("the helper has the wrong bytes")
	}
	return nil
}

// Reuse closes the share, and then fills the pool.
func (w *Helper) Reuse(seed int, _ *string) error {
	return errors.Join(w.share.Close(), ErrOf(w.pool.WriteAt(Noise(byte(seed), poolSize), 0)))
}

// Move breaks a condition of the pool, as a tensor does that is given other memory.
func (w *Helper) Move(int, *string) error {
	hook.Follow(w.pool.All()).Regions()[0].Require([]region.Condition{{Word: new(atomic.Uint64), Value: 1}})
	return nil
}

// Release closes the pool, and waits until it could be freed.
func (w *Helper) Release(int, *string) error {
	err := w.pool.Close()
	<-w.pool.memory.Released()
	return err
}

// Read maps the other process's pool, and keeps it open.
func (w *Helper) Read(seed int, _ *string) error {
	ctx := Context(w.t)
	request := Must(w.Prepare(w.pool.All(), Must(w.Peers()[0].Open(ctx, mappable.Name)).All()))
	return errors.Join(request.Start(ctx, ferry.CopyOptions{}), request.Wait(), request.Fallback(), wantNoise(w.pool, seed))
}

// Notified answers with the next notification, if the pool held the noise when it came.
func (w *Helper) Notified(seed int, text *string) error {
	*text = string(Must(w.NextNotification(Context(w.t))).Data)
	return wantNoise(w.pool, seed)
}

// Quiet checks that there is no notification.
func (w *Helper) Quiet(int, *string) error {
	if _, err := w.NextNotification(Cancelled()); err == nil {
		return errors.New("the helper has been notified")
	}
	return nil
}

// RefuseToOpen has the next handle fail to open.
func (w *Helper) RefuseToOpen(int, *string) error {
	cudatest.Fake{Driver: w.driver}.Fail("cuIpcOpenMemHandle_v2", 1, cu.OutOfMemory)
	return nil
}

// Stall has the GPU stop, until Go. Stalled waits for the next copy to be held up by that.
func (w *Helper) Stall(int, *string) error {
	fake := cudatest.Fake{Driver: w.driver}
	w.resume, w.queries = fake.Pause(), fake.Calls("cuStreamQuery")
	return nil
}

func (w *Helper) Stalled(int, *string) error {
	Eventually(w.t, "a copy", func() bool { return cudatest.Fake{Driver: w.driver}.Calls("cuStreamQuery") > w.queries })
	return nil
}

func (w *Helper) Go(int, *string) error {
	w.resume()
	return nil
}

// ShareBlocks shares, as "blocks", the pool's blocks in reverse, from two regions in its one allocation.
func (w *Helper) ShareBlocks(int, *string) error {
	var halves []ferry.List
	for _, off := range []int64{poolSize / 2, 0} {
		half := Must(w.Attach(Must(cuda.Wrap(uintptr(w.pool.Start.Plus(off)), poolSize/2))))
		halves = append(halves, reversed(half))
	}
	return ErrOf(w.Share(ferry.Concat(halves...), ferry.ShareOptions{Name: "blocks", Access: mappable.Access, Mappable: true}))
}

func reversed(r *ferry.Region) ferry.List {
	picks := make([]int, r.Size()/blockSize)
	for i := range picks {
		picks[i] = len(picks) - 1 - i
	}
	return r.Blocks(blockSize).Pick(picks)
}

// ShareAgain answers with the name of another share of the pool.
func (w *Helper) ShareAgain(_ int, name *string) error {
	*name = Must(w.Share(w.pool.All(), ferry.ShareOptions{Access: mappable.Access, Mappable: true})).Name()
	return nil
}
