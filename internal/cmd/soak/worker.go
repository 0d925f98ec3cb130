package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

// reportEvery bounds the counts that are lost with a killed worker.
const reportEvery = 100 * time.Millisecond

// A worker is the state of one child process.
type worker struct {
	tally
	ctx    context.Context // ends once the faults have
	tasks  sync.WaitGroup
	atEnd  []func() // in reverse, once the tasks have ended
	lag    fault.Lag
	orders *json.Decoder
	latest atomic.Pointer[order]

	reporting sync.Mutex
}

// An endpoint is an agent that lends and borrows.
type endpoint struct {
	*worker
	link       link
	agent      *ferry.Agent
	pool       pool
	randomSize func() int
	pit        []byte // see shareForGood

	outboxes sync.Map // a peer's name to its *outbox
	leases   sync.Map // a share's name to its *lease
}

func (w *worker) order() *order { return w.latest.Load() }

func (w *worker) patience() time.Duration { return patience(w.order().PeerTimeout) }

func (w *worker) nextOrder() *order {
	o := new(order)
	check(w.orders.Decode(o)) // fails if the parent has gone
	w.latest.Store(o)
	return o
}

func (w *worker) report(r report) {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	r.Counts = w.take()
	check(json.NewEncoder(os.Stdout).Encode(r))
}

func becomeWorkerIfAsked() {
	if os.Getenv(workerVariable) != "" {
		work()
		os.Exit(0)
	}
}

func work() {
	ctx, end := context.WithCancel(context.Background())
	w := &worker{ctx: ctx, orders: json.NewDecoder(os.Stdin)}
	role, before := w.nextOrder().Role, leaktest.Take()
	w.tasks.Go(func() { w.lag.Measure(ctx) })
	w.tasks.Go(func() {
		for clock.Sleep(ctx, reportEvery) {
			w.report(report{})
		}
	})
	if role == inMesh {
		w.serveMesh()
	} else {
		w.runArenas()
	}

	defer w.watch("closing")()
	end()
	w.tasks.Wait()
	for _, release := range slices.Backward(w.atEnd) {
		release()
	}
	if err := before.Await(); err != nil {
		check(broke(4, "after closing everything: %v", err))
	}
	w.add("leak checks", 1)
	w.report(report{})
}

func (w *worker) serveMesh() {
	m := w.joinMesh()
	for o := w.nextOrder(); o.Task != stop; o = w.nextOrder() {
		switch o.Task {
		case lendOnce:
			w.tasks.Go(m.round)
		case probeVictim:
			w.tasks.Go(func() { m.probe(o.Victim) })
		}
	}
}

func (w *worker) runArenas() {
	storm, calm := context.WithCancel(w.ctx)
	var all sync.WaitGroup
	o := w.order()
	for i, a := range w.arenas() {
		all.Go(func() { check(a.torment(storm, o.Seed, uint64(o.Index<<8+i))) })
	}
	for w.nextOrder().Task != stop {
		continue
	}
	calm()
	all.Wait()
}

func (w *worker) open(name string, l link, config ferry.Config, randomSize func() int) *endpoint {
	agent := must(ferry.NewAgent(fmt.Sprintf("%s over %s", name, l), config))
	e := &endpoint{worker: w, link: l, agent: agent, pool: pool{agent: agent, tally: &w.tally}, randomSize: randomSize}
	e.shareForGood()
	w.tasks.Go(e.receive)
	w.atEnd = append(w.atEnd, func() {
		e.pool.checkAll()
		check(agent.Close())
	})
	return e
}
