package main

import (
	"runtime"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A path is a way to connect. A worker of the mesh has an agent for each.
type path string

const (
	overShm path = "shm"
	overTCP path = "tcp"
	overTLS path = "tls"
)

func paths() []path {
	if runtime.GOOS != "linux" {
		return []path{overTCP, overTLS}
	}
	return []path{overShm, overTCP, overTLS}
}

func (l path) config(peerTimeout time.Duration) ferry.Config {
	config := ferry.Config{PeerTimeout: peerTimeout, Transports: []ferry.Transport{ferry.TCP()}}
	switch l {
	case overShm:
		config.Transports = []ferry.Transport{ferry.Shm()}
	case overTLS:
		config.TLS = testkit.Certified(1)
	}
	return config
}
