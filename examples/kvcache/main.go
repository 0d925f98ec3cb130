// Kvcache hands one prompt's KV cache from a prefill process to a decode process.
//
// Start the prefill side, which prints a ticket and waits:
//
//	go run ./examples/kvcache
//
// Then give that ticket to the decode side, in another terminal:
//
//	go run ./examples/kvcache TICKET
//
// For two hosts, start the prefill side with -listen :0.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/ferry-xfer/ferry"
)

const (
	blockSize  = 4096
	poolBlocks = 1024
	shareName  = "req-17"
	shareTTL   = 5 * time.Minute
)

func main() {
	listen := flag.String("listen", "", "address for the prefill side (default: loopback)")
	flag.Parse()
	var err error
	if ticket := flag.Arg(0); ticket == "" {
		err = prefill(context.Background(), *listen, os.Stdout)
	} else {
		err = decode(context.Background(), ticket, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func prefill(ctx context.Context, listen string, out io.Writer) error {
	agent, err := ferry.NewAgent("prefill", ferry.Config{Listen: listen})
	if err != nil {
		return err
	}
	defer agent.Close()
	pool, err := agent.Alloc(poolBlocks * blockSize)
	if err != nil {
		return err
	}
	prompt := []int{907, 12, 455}
	for i, block := range prompt {
		copy(pool.Bytes()[block*blockSize:], fmt.Sprintf("tokens %02d-%02d", 16*i, 16*i+15))
	}

	// The peer can reach these three blocks and no others, and only until the
	// share expires.
	share, err := agent.Share(pool.Blocks(blockSize).Pick(prompt), ferry.ShareOptions{Name: shareName, Access: ferry.Read, TTL: shareTTL})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, agent.Ticket())

	ctx, cancel := context.WithTimeout(ctx, shareTTL)
	defer cancel()
	notification, err := agent.NextNotification(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s has read %s\n", notification.From.Name(), notification.Data)
	return share.Close() // after this, the blocks are free for another prompt
}

func decode(ctx context.Context, ticket string, out io.Writer) error {
	agent, err := ferry.NewAgent("decode", ferry.Config{})
	if err != nil {
		return err
	}
	defer agent.Close()
	pool, err := agent.Alloc(poolBlocks * blockSize)
	if err != nil {
		return err
	}
	peer, err := agent.Connect(ctx, ticket)
	if err != nil {
		return err
	}
	remote, err := peer.Open(ctx, shareName)
	if err != nil {
		return err
	}

	free := []int{3, 800, 64}
	if err := agent.Copy(ctx, pool.Blocks(blockSize).Pick(free), remote.All(), ferry.CopyOptions{Notify: []byte(shareName)}); err != nil {
		return err
	}
	for _, block := range free {
		fmt.Fprintf(out, "block %d holds %.12s\n", block, pool.Bytes()[block*blockSize:])
	}
	fmt.Fprintln(out, "path:", peer.Path())
	if why := peer.Fallback(); why != nil {
		fmt.Fprintln(out, "because:", why)
	}
	return nil
}
