package fabric_test

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/transport/fabric"
)

// These agents insist on EFA: with no other transport to fall back on, NewAgent fails on a host that lacks it.
// To try it with libfabric and no NIC, make the provider "tcp".
func Example() {
	config := ferry.Config{Transports: []ferry.Transport{fabric.New(fabric.Options{Provider: "efa"})}}
	prefill, err := ferry.NewAgent("prefill", config)
	if err != nil {
		panic(err)
	}
	defer prefill.Close()
	decode, err := ferry.NewAgent("decode", config)
	if err != nil {
		panic(err)
	}
	defer decode.Close()

	peer, err := decode.Connect(context.Background(), prefill.Ticket())
	if err != nil {
		panic(err)
	}
	fmt.Println(peer.Name(), "is reached by", peer.Path()) // prefill is reached by fabric
}
