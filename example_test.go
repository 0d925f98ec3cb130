package ferry_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// One agent lends some blocks of its pool, and another pulls them into blocks of its own. They would
// usually be in two processes. For brevity, must panics on an error.
func Example() {
	ctx := context.Background()
	prefill := Must(ferry.NewAgent("prefill", ferry.Config{}))
	defer prefill.Close()
	decode := Must(ferry.NewAgent("decode", ferry.Config{}))
	defer decode.Close()

	cache := Must(prefill.Register([]byte("aaaabbbbccccdddd")))
	share := Must(prefill.Share(cache.Blocks(4).Pick([]int{3, 1}), ferry.ShareOptions{Access: ferry.Read, TTL: 30 * time.Second}))

	peer := Must(decode.Connect(ctx, prefill.Ticket()))
	remote := Must(peer.Open(ctx, share.Name()))
	pool := Must(decode.Register([]byte("................")))
	err := decode.Copy(ctx, pool.Blocks(4).Pick([]int{0, 2}), remote.All(), ferry.CopyOptions{Notify: []byte("req-17")})
	fmt.Println(string(pool.Bytes()), err)

	note := Must(prefill.NextNotification(ctx))
	fmt.Println(note.From.Name(), "has", string(note.Data))
	// Output:
	// dddd....bbbb.... <nil>
	// decode has req-17
}

// Once a share is closed, its memory can be reused, whatever its peers are doing.
func ExampleShare_Close() {
	ctx := context.Background()
	agent := Must(ferry.NewAgent("owner", ferry.Config{}))
	defer agent.Close()
	block := Must(agent.Register([]byte("kept")))
	share := Must(agent.Share(block.All(), ferry.ShareOptions{Access: ferry.Write}))
	remote := Must(Must(agent.Connect(ctx, agent.Ticket())).Open(ctx, share.Name()))

	_ = share.Close()
	err := agent.Copy(ctx, remote.All(), Must(agent.Register([]byte("late"))).All(), ferry.CopyOptions{})
	fmt.Println(errors.Is(err, ferry.ErrRevoked), string(block.Bytes()))
	// Output: true kept
}

// A request is prepared once, and started as often as needed.
func ExampleRequest() {
	agent := Must(ferry.NewAgent("worker", ferry.Config{}))
	defer agent.Close()
	matrix, column := Must(agent.Register([]byte("a1b2c3"))), Must(agent.Alloc(3))

	request := Must(agent.Prepare(column.All(), matrix.Strided(1, 1, 2, 3)))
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
