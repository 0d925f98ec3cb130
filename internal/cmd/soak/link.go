package main

import (
	"runtime"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A link is a way to connect. A worker of the mesh has an agent for each.
type link string

const (
	overShm link = "shm"
	overTCP link = "tcp"
	overTLS link = "tls"
)

func links() []link {
	if runtime.GOOS != "linux" {
		return []link{overTCP, overTLS}
	}
	return []link{overShm, overTCP, overTLS}
}

func (l link) config(peerTimeout time.Duration) ferry.Config {
	config := ferry.Config{PeerTimeout: peerTimeout, Transports: []ferry.Transport{ferry.TCP()}}
	switch l {
	case overShm:
		config.Transports = []ferry.Transport{ferry.Shm()}
	case overTLS:
		config.TLS = testkit.Certified(1)
	}
	return config
}
