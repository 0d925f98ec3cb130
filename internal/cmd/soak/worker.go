package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// reportEvery bounds the counts that are lost with a killed worker.
const reportEvery = 100 * time.Millisecond

// A worker is the state of one child process.
type worker struct {
	counters
	ctx      context.Context // ends once the faults have
	tasks    sync.WaitGroup
	atEnd    []func() // in reverse, once the tasks have ended
	lag      fault.Lag
	commands *json.Decoder
	latest   atomic.Pointer[command]

	reporting sync.Mutex
}

// A testAgent is an agent that offers shares and uses those of others.
type testAgent struct {
	*worker
	path       path
	agent      *ferry.Agent
	pool       pool
	randomSize func() int
	canary     []byte // see makeFixedShares

	outboxes sync.Map // a peer's name to its *outbox
	offers   sync.Map // a share's name to its *offer
}

func (w *worker) command() *command { return w.latest.Load() }

func (w *worker) patience() time.Duration { return patience(w.command().PeerTimeout) }

func (w *worker) nextCommand() *command {
	o := new(command)
	check(w.commands.Decode(o)) // fails if the parent has gone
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
	w := &worker{ctx: ctx, commands: json.NewDecoder(os.Stdin)}
	role, before := w.nextCommand().Role, leaktest.Take()
	w.tasks.Go(func() { w.lag.Measure(ctx) })
	w.tasks.Go(func() {
		for clock.Sleep(ctx, reportEvery) {
			w.report(report{})
		}
	})
	if role == inMesh {
		w.serveMesh()
	} else {
		w.runScenarios()
	}

	defer w.watch("closing")()
	end()
	w.tasks.Wait()
	for _, release := range slices.Backward(w.atEnd) {
		release()
	}
	if err := before.Await(); err != nil {
		check(violation(4, "after closing everything: %v", err))
	}
	w.add("leak checks", 1)
	w.report(report{})
}

func (w *worker) serveMesh() {
	m := w.joinMesh()
	for o := w.nextCommand(); o.Task != stop; o = w.nextCommand() {
		switch o.Task {
		case oneRound:
			w.tasks.Go(m.round)
		case probeVictim:
			w.tasks.Go(func() { m.probe(o.Victim) })
		}
	}
}

func (w *worker) runScenarios() {
	faults, stopFaults := context.WithCancel(w.ctx)
	var all sync.WaitGroup
	o := w.command()
	for i, a := range w.scenarios() {
		all.Go(func() { check(a.run(faults, o.Seed, uint64(o.Index<<8+i))) })
	}
	for w.nextCommand().Task != stop {
		continue
	}
	stopFaults()
	all.Wait()
}

func (w *worker) open(name string, l path, config ferry.Config, randomSize func() int) *testAgent {
	agent := must(ferry.NewAgent(fmt.Sprintf("%s over %s", name, l), config))
	e := &testAgent{worker: w, path: l, agent: agent, pool: pool{agent: agent, counters: &w.counters}, randomSize: randomSize}
	e.makeFixedShares()
	w.tasks.Go(e.receive)
	w.atEnd = append(w.atEnd, func() {
		e.pool.checkAll()
		check(agent.Close())
	})
	return e
}

// A path is a way to connect. A worker of the mesh has an agent for each.
type path string

const (
	overShm path = "shm"
	overTCP path = "tcp"
	overTLS path = "tls"
)

func paths() []path {
	if onHosts() {
		return []path{overTCP} // which is encrypted between hosts
	}
	if runtime.GOOS != "linux" {
		return []path{overTCP, overTLS}
	}
	return []path{overShm, overTCP, overTLS}
}

func (l path) config(peerTimeout time.Duration) ferry.Config {
	config := ferry.Config{PeerTimeout: peerTimeout, Transports: []ferry.Transport{ferry.TCP()}}
	if onHosts() {
		config.Listen = ":0"
	}
	switch l {
	case overShm:
		config.Transports = []ferry.Transport{ferry.Shm()}
	case overTLS:
		config.TLS = testkit.Certified(1)
	}
	return config
}
