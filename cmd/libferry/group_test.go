//go:build cgo

package main

import (
	"testing"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRanksMeetAtANameInEtcdWithNoSecret(t *testing.T) {
	variables := map[string]string{settings.EtcdEndpoints: etcdtest.Start(t, 1).Endpoints()[0]}
	chosen := Must(settings.Read(func(name string) string { return variables[name] }))
	run := func(rank int) error {
		config := group.Config{Rank: rank, Size: 2, Root: "job-7"}
		config.Agent.Listen = "127.0.0.1:0"
		m, err := join(Context(t), config, chosen)
		if err == nil {
			err = Closing(t, m).Barrier(Context(t))
		}
		return err
	}
	other := Begin(func() error { return run(1) })
	Check(t, run(0))
	Check(t, Await(t, other, "rank 1"))
}
