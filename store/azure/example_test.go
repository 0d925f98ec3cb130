package azure_test

import (
	"context"
	"log"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/azure"
)

// This reads a whole blob into memory, from the account that the environment names.
func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	agent, err := ferry.NewAgent("reader", ferry.Config{})
	check(err)
	defer agent.Close()
	container, err := azure.NewContainer("kv-cache", azure.Config{})
	check(err)
	defer func() { check(container.Close()) }()

	blob, err := container.Open(ctx, "prompt-17")
	check(err)
	stored, err := agent.Attach(blob)
	check(err)
	memory, err := agent.Alloc(stored.Size())
	check(err)
	check(agent.Copy(ctx, memory.All(), stored.All(), ferry.CopyOptions{}))
}
