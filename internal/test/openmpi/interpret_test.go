package openmpi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/group"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// interpretCommand makes the test binary Ferry's counterpart of
// testdata/interpret.c.
const interpretCommand = "interpret"

var elements = map[string]struct {
	size    int
	perform func(context.Context, *interpreter, *step) error
}{
	"int8": {1, perform[int8]}, "int16": {2, perform[int16]}, "int32": {4, perform[int32]}, "int64": {8, perform[int64]},
	"uint8": {1, perform[uint8]}, "uint16": {2, perform[uint16]}, "uint32": {4, perform[uint32]}, "uint64": {8, perform[uint64]},
	"float32": {4, perform[float32]}, "float64": {8, perform[float64]},
}

var (
	ops        = map[string]group.Op{"sum": group.Sum, "product": group.Product, "min": group.Min, "max": group.Max}
	transports = map[string]ferry.Transport{"shm": ferry.Shm(), "tcp": ferry.TCP()}
)

type interpreter struct {
	*group.Group
	inputs, results *os.File
	memory          []uint64 // for every step's buffer, since fresh pages would take most of the time
}

// rankFile is the path of a rank's plan or results.
func rankFile(dir, name string, rank int) string {
	return filepath.Join(dir, name+"."+strconv.Itoa(rank))
}

// interpret follows this rank's plan, and names its results after the transport.
func interpret(dir, transport string) error {
	ctx := context.Background()
	config := Must(group.FromEnv())
	config.Agent.Transports = []ferry.Transport{transports[transport]}
	in := &interpreter{
		Group:   Must(group.Join(ctx, config)),
		inputs:  Must(os.Open(filepath.Join(dir, "inputs"))),
		results: Must(os.Create(rankFile(dir, transport, config.Rank))),
		memory:  make([]uint64, poolSize/8),
	}
	plan := bufio.NewReader(Must(os.Open(rankFile(dir, "plan", config.Rank))))
	for number := 0; ; number++ {
		s, err := readStep(plan, in.Size())
		if errors.Is(err, io.EOF) {
			return errors.Join(in.results.Close(), in.Close())
		}
		if err == nil {
			err = elements[s.element].perform(ctx, in, s)
		}
		if err != nil {
			return fmt.Errorf("case %d: %w", number, err)
		}
	}
}

func perform[T group.Number](ctx context.Context, in *interpreter, s *step) error {
	buffer := unsafe.Slice((*T)(unsafe.Pointer(&in.memory[0])), poolSize/unsafe.Sizeof(T(0)))[:s.bufferLength()]
	if _, err := in.inputs.ReadAt(bytesOf(buffer), int64(s.input)); err != nil {
		return err
	}
	if err := call(ctx, in, s, buffer); err != nil {
		return err
	}
	return ErrOf(in.results.Write(bytesOf(within(buffer, s.dst))))
}

func call[T group.Number](ctx context.Context, in *interpreter, s *step, buffer []T) error {
	g, dst, src, op := in.Group, within(buffer, s.dst), within(buffer, s.src), ops[s.op]
	if s.even {
		s.srcCounts, s.dstCounts = nil, nil
	}
	switch s.call {
	case "broadcast":
		return group.Broadcast(ctx, g, dst, s.root)
	case "reduce":
		return group.Reduce(ctx, g, dst, src, op, s.root)
	case "allreduce":
		return group.Allreduce(ctx, g, dst, src, op)
	case "gather":
		return group.Gather(ctx, g, dst, src, s.dstCounts, s.root)
	case "scatter":
		return group.Scatter(ctx, g, dst, src, s.srcCounts, s.root)
	case "allgather":
		return group.Allgather(ctx, g, dst, src, s.dstCounts)
	case "reducescatter":
		return group.ReduceScatter(ctx, g, dst, src, s.srcCounts, op)
	case "alltoall":
		return group.AllToAll(ctx, g, dst, src, s.dstCounts, s.srcCounts)
	case "split":
		part, err := g.Split(ctx, s.color, s.key)
		if err != nil {
			return err
		}
		return errors.Join(group.Allgather(ctx, part, dst[:part.Size()*len(src)], src, nil), part.Close())
	case "exchange":
		return exchange(ctx, in, s, buffer)
	case "window":
		return useWindow(ctx, g, s, buffer)
	}
	return fmt.Errorf("no call is named %s", s.call)
}

// exchange adds the source, tag and size of each message that it receives to the results.
func exchange[T group.Number](ctx context.Context, in *interpreter, s *step, buffer []T) (err error) {
	orAny := func(value, anything int) int {
		if value == wildcard {
			return anything
		}
		return value
	}
	requests := make([]*group.Request, len(s.actions))
	for i, a := range s.actions {
		switch local := group.Slice(within(buffer, a.local)); a.verb {
		case "send":
			requests[i], err = in.StartSend(ctx, a.peer, a.target, local)
		case "receive":
			requests[i], err = in.StartRecv(ctx, orAny(a.peer, group.AnySource), orAny(a.target, group.AnyTag), local)
		default:
			err = in.Barrier(ctx)
		}
		if err != nil {
			return err
		}
	}
	for i, request := range requests {
		if request == nil {
			continue
		}
		status, err := request.Wait()
		if err == nil && s.actions[i].verb == "receive" {
			_, err = in.results.Write(bytesOf([]int64{int64(status.Source), int64(status.Tag), status.Size}))
		}
		if err != nil {
			return err
		}
	}
	return in.Barrier(ctx) // keeps the next case's messages from these wildcards
}

func useWindow[T group.Number](ctx context.Context, g *group.Group, s *step, buffer []T) error {
	window, err := g.Expose(ctx, group.Slice(within(buffer, s.src)))
	for i := 0; i < len(s.actions) && err == nil; i++ {
		a := s.actions[i]
		local, offset := within(buffer, a.local), int64(len(bytesOf(buffer[:a.target])))
		switch a.verb {
		case "put":
			err = window.Put(a.peer, offset, group.Slice(local))
		case "get":
			err = window.Get(a.peer, offset, group.Slice(local))
		case "accumulate":
			err = group.Accumulate(window, a.peer, offset, local, ops[s.op])
		default:
			err = window.Fence(ctx)
		}
	}
	return err
}

func within[T any](buffer []T, s span) []T { return buffer[s.at:s.end()] }

func bytesOf[T group.Number](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}
