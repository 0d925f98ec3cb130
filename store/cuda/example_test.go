package cuda_test

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// Two blocks go to scattered offsets on the first GPU, and come back in the other order. It needs an NVIDIA driver.
func Example() {
	ctx := context.Background()
	agent, err := ferry.NewAgent("worker", ferry.Config{})
	if err != nil {
		panic(err)
	}
	defer agent.Close() // which closes its regions, and so frees the memory

	memory, err := cuda.Alloc(0, 1<<20) // or cuda.Wrap, for a tensor's
	if err != nil {
		panic(err)
	}
	pool, err := agent.Attach(memory)
	if err != nil {
		panic(err)
	}
	host, err := agent.Register([]byte("aaaabbbb"))
	if err != nil {
		panic(err)
	}
	err = agent.Copy(ctx, pool.Blocks(4).Pick([]int{900, 7}), host.All(), ferry.CopyOptions{})
	if err != nil {
		panic(err)
	}

	// Kernels could now work on memory.Pointer(). This copy waits for those that are on the default stream.
	err = agent.Copy(ctx, host.All(), pool.Blocks(4).Pick([]int{7, 900}), ferry.CopyOptions{After: memory.Stream(0)})
	fmt.Println(string(host.Bytes()), err) // bbbbaaaa <nil>
}
