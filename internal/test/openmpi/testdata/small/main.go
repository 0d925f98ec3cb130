// Small FILE TURNS times 8-byte calls between two ranks, in turns so short that the host seldom moves the cores during one.
// Each turn also times a line round trip through FILE, which holds a page of zeros. Rank 0 prints a line of JSON for each
// turn. small.c does the same for MPI.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/group"
)

const warmup, calls = 300, 1000

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	g := must(group.Join(ctx, must(group.FromEnv())))
	rank, file := g.Rank(), must(os.OpenFile(os.Args[1], os.O_RDWR, 0))
	page := must(unix.Mmap(int(file.Fd()), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	counter := (*atomic.Uint32)(unsafe.Pointer(&page[0]))

	src, dst := []float32{1, 2}, make([]float32, 2)
	var steps [2]*group.Request // rank 0 sends and then receives, and rank 1 does the opposite
	steps[rank] = must(g.PrepareSend(1-rank, 0, group.Slice(src)))
	steps[1-rank] = must(g.PrepareRecv(1-rank, 0, group.Slice(dst)))

	line := func() {
		for counter.Load()%2 != uint32(rank) {
			continue
		}
		counter.Add(1)
	}
	pingpong := func() {
		for _, request := range steps {
			check(request.Start(ctx))
			must(request.Wait())
		}
	}
	allreduce := func() { check(group.Allreduce(ctx, g, dst, src, group.Sum)) }
	microseconds := func(call func()) float64 {
		for range warmup {
			call()
		}
		start := time.Now()
		for range calls {
			call()
		}
		return time.Since(start).Seconds() * 1e6 / calls
	}

	var report []byte
	for range must(strconv.Atoi(os.Args[2])) {
		report = fmt.Appendf(report, `{"line": %f, "pingpong": %f, "allreduce": %f}`+"\n",
			microseconds(line), microseconds(pingpong)/2, microseconds(allreduce))
	}
	check(g.Close())
	if rank == 0 {
		must(os.Stdout.Write(report))
	}
}
