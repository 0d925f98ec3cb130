// Soak tests Ferry's guarantees for as long as it is asked to:
//
//	go run ./internal/cmd/soak --duration 15m
//	go run ./internal/cmd/soak --faults 100000
//	go run ./internal/cmd/soak --interfaces 3
//
// Agents share memory with each other over shared memory, TCP and TLS, and check every byte, while their processes are
// killed and frozen, their connections broken and their memory taken away. Everything stays on loopback, or in
// the soak's own network namespaces.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type options struct {
	duration    time.Duration
	faults      int64
	workers     int
	interfaces  int
	seed        uint64
	peerTimeout time.Duration
}

func main() {
	becomeWorkerIfAsked()

	var o options
	flag.DurationVar(&o.duration, "duration", 0, "how long the faults go on: 30s by default, or with --faults a day at most")
	flag.Int64Var(&o.faults, "faults", 0, "stop after this many faults")
	flag.IntVar(&o.workers, "workers", 3, "the number of processes to kill and freeze, from 2 to 16")
	flag.IntVar(&o.interfaces, "interfaces", 0, "join two workers by so many interfaces, from 2 to 8, and fail those in place of connections")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "chooses the faults, and is random unless given")
	flag.DurationVar(&o.peerTimeout, "peer-timeout", time.Second, "the agents' PeerTimeout, at least 100ms, which also paces the faults")
	flag.Parse()
	if flag.NArg() > 0 || o.duration < 0 || o.faults < 0 || o.workers < 2 || o.workers > maxWorkers || o.peerTimeout < 100*time.Millisecond ||
		(o.interfaces != 0 && (o.interfaces < 2 || o.interfaces > maxInterfaces)) {
		flag.Usage()
		os.Exit(2)
	}
	if o.faults > 0 {
		o.duration = cmp.Or(o.duration, 24*time.Hour)
	}
	o.duration = cmp.Or(o.duration, 30*time.Second)

	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal does not wait for the final checks
	if err := start(ctx, o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func start(interrupt context.Context, o options) error {
	if o.interfaces > 0 {
		if !onHosts() {
			return runInNamespaces(interrupt)
		}
		if err := hideNamespaces(); err != nil {
			return err
		}
		if err := makeHosts(o.interfaces); err != nil {
			return err
		}
		o.workers = 2
	}
	return run(interrupt, o, os.Stdout)
}
