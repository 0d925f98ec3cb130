// Soak tests Ferry's guarantees for as long as it is asked to:
//
//	go run ./internal/cmd/soak --duration 15m
//
// Worker processes lend each other memory over shared memory, TCP and TLS, and check every byte, while
// their parent kills and freezes them and breaks their connections. Everything stays on loopback.
package main

import (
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
	workers     int
	seed        uint64
	peerTimeout time.Duration
}

func main() {
	becomeWorkerIfAsked()

	var o options
	flag.DurationVar(&o.duration, "duration", 30*time.Second, "how long the faults go on")
	flag.IntVar(&o.workers, "workers", 4, "the number of worker processes, from 2 to 16")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "chooses the faults, and is random unless given")
	flag.DurationVar(&o.peerTimeout, "peer-timeout", time.Second, "the agents' PeerTimeout, at least 100ms, which also paces the faults")
	flag.Parse()
	if flag.NArg() > 0 || o.duration <= 0 || o.workers < 2 || o.workers > 16 || o.peerTimeout < 100*time.Millisecond {
		flag.Usage()
		os.Exit(2)
	}

	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal does not wait for the final checks
	if err := run(ctx, o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
