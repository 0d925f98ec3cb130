package ferry_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// One agent shares some blocks of its pool, and another reads them into blocks of its own. They would
// usually be in two processes. For brevity, must panics on an error.
func Example() {
	ctx := context.Background()
	prefill := must(ferry.NewAgent("prefill", ferry.Config{}))
	defer prefill.Close()
	decode := must(ferry.NewAgent("decode", ferry.Config{}))
	defer decode.Close()

	cache := must(prefill.Register([]byte("aaaabbbbccccdddd")))
	share := must(prefill.Share(cache.Blocks(4).Pick([]int{3, 1}), ferry.ShareOptions{Access: ferry.Read, TTL: 30 * time.Second}))

	peer := must(decode.Connect(ctx, prefill.Ticket()))
	remote := must(peer.Open(ctx, share.Name()))
	pool := must(decode.Register([]byte("................")))
	err := decode.Copy(ctx, pool.Blocks(4).Pick([]int{0, 2}), remote.All(), ferry.CopyOptions{Notify: []byte("req-17")})
	fmt.Println(string(pool.Bytes()), err)

	notification := must(prefill.NextNotification(ctx))
	fmt.Println(notification.From.Name(), "has", string(notification.Data))
	// Output:
	// dddd....bbbb.... <nil>
	// decode has req-17
}

// Once a share is closed, its memory can be reused, whatever its peers are doing.
func ExampleShare_Close() {
	ctx := context.Background()
	agent := must(ferry.NewAgent("owner", ferry.Config{}))
	defer agent.Close()
	block := must(agent.Register([]byte("kept")))
	share := must(agent.Share(block.All(), ferry.ShareOptions{Access: ferry.Write}))
	remote := must(must(agent.Connect(ctx, agent.Ticket())).Open(ctx, share.Name()))

	_ = share.Close()
	err := agent.Copy(ctx, remote.All(), must(agent.Register([]byte("late"))).All(), ferry.CopyOptions{})
	fmt.Println(errors.Is(err, ferry.ErrRevoked), string(block.Bytes()))
	// Output: true kept
}

// A request is prepared once, and started as often as needed.
func ExampleRequest() {
	agent := must(ferry.NewAgent("worker", ferry.Config{}))
	defer agent.Close()
	matrix, column := must(agent.Register([]byte("a1b2c3"))), must(agent.Alloc(3))

	request := must(agent.Prepare(column.All(), matrix.Strided(1, 1, 2, 3)))
	defer request.Close()
	for range 2 {
		if err := request.Start(context.Background(), ferry.CopyOptions{}); err != nil {
			panic(err)
		}
		err := request.Wait()
		fmt.Println(string(column.Bytes()), request.Stats().Bytes, err)
		matrix.Bytes()[1] = '9'
	}
	// Output:
	// 123 3 <nil>
	// 923 3 <nil>
}

// A target waits for a write. It learns that none will come, and takes its blocks back.
func ExampleAgent_NextEvent() {
	target, writer := must(ferry.NewAgent("decode", ferry.Config{})), must(ferry.NewAgent("prefill", ferry.Config{}))
	defer target.Close()
	defer writer.Close()
	share := must(target.Share(must(target.Alloc(4096)).All(), ferry.ShareOptions{Access: ferry.Write}))

	remote := must(must(writer.Connect(context.Background(), target.Ticket())).Open(context.Background(), share.Name()))
	aborted, abort := context.WithCancel(context.Background())
	abort()
	_ = writer.Copy(aborted, remote.All(), must(writer.Alloc(4096)).All(), ferry.CopyOptions{Notify: []byte("req-17")})

	ctx, giveUp := context.WithCancelCause(context.Background())
	defer giveUp(nil)
	go func() {
		for event, err := target.NextEvent(ctx); err == nil; event, err = target.NextEvent(ctx) {
			if event.Kind == ferry.PeerLeft || (event.Kind == ferry.CopyFailed && event.Share == share.Name()) {
				giveUp(event.Err)
			}
		}
	}()
	if _, err := target.NextNotification(ctx); err != nil {
		_ = share.Close()
		fmt.Println(context.Cause(ctx))
	}
	// Output: ferry: a copy by peer "prefill": the peer says "context canceled"
}
