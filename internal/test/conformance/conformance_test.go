package conformance_test

import (
	"os"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func only(transport ferry.Transport) func() ferry.Config {
	return func() ferry.Config { return ferry.Config{Transports: []ferry.Transport{transport}} }
}

func TestShm(t *testing.T) {
	if !Aside(t) {
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	conformance.Run(t, conformance.Harness{Path: "shm", Config: only(ferry.Shm())})
}

func TestTCP(t *testing.T) {
	if !Aside(t) {
		return
	}
	conformance.Run(t, conformance.Harness{Path: "tcp", Config: only(ferry.TCP())})
}

func TestEncryptedTCP(t *testing.T) {
	if !Aside(t) {
		return
	}
	conformance.Run(t, conformance.Harness{Path: "tcp", Config: func() ferry.Config {
		return ferry.Config{Encryption: ferry.EncryptionOn, Transports: []ferry.Transport{ferry.TCP()}}
	}})
}

func TestTLSOverIPv6(t *testing.T) {
	if !Aside(t) {
		return
	}
	probe, err := ferry.NewAgent("probe", ferry.Config{Listen: "[::1]:0"})
	if err != nil {
		Lacks(t, "IPv6 loopback", err)
	}
	Check(t, probe.Close())
	certified := Certified(1)
	conformance.Run(t, conformance.Harness{Path: "tcp", Config: func() ferry.Config {
		return ferry.Config{Listen: "[::1]:0", TLS: certified, Transports: []ferry.Transport{ferry.TCP()}}
	}})
}

func TestSelf(t *testing.T) {
	conformance.Run(t, conformance.Harness{Path: "local", Self: true, Config: only(ferry.TCP())})
}

func TestAUsersStore(t *testing.T) {
	if !Aside(t) {
		return
	}
	for name, config := range map[string]ferry.Config{"default": {}, "tcp": only(ferry.TCP())()} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, conformance.Harness{Config: func() ferry.Config { return config }, NewRegion: usersFile})
		})
	}
}

// usersFile is the store that a user would write first.
var usersFile = conformance.InFiles(func(path string) ferry.Store {
	f := Must(os.OpenFile(path, os.O_RDWR, 0))
	return conformance.SizedFile{File: f, Extent: Must(f.Stat()).Size()}
})
