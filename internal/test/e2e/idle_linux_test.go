package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func residentSharedMemory(t *testing.T) (kibibytes int) {
	_, field, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/status"))), "RssShmem:")
	Check(t, ErrOf(fmt.Sscan(field, &kibibytes)))
	return kibibytes
}

func TestIdleLinksGiveMemoryBackAndThenWorkAgain(t *testing.T) {
	if !Aside(t) {
		return
	}
	const size = 20 << 20
	config := ferry.Config{PeerTimeout: 2 * time.Second} // idleness is noticed at heartbeats
	overTCP := config
	overTCP.Transports = tcpOnly().Transports
	overTLS := overTCP
	overTLS.TLS = Certified(trusted)
	pairs := []*conformance.Pair{newPair(t, overTLS), newPair(t, overTCP), newPair(t, config)}
	thereAndBack := func(seed byte) {
		for _, p := range pairs {
			out, back, remote := Noise(seed, size), make([]byte, size), p.Remote(make([]byte, size))
			Check(t, p.Copy(remote.All(), p.Local(out).All()))
			Check(t, p.Copy(p.Local(back).All(), remote.All()))
			WantBytes(t, back, out)
		}
	}

	before := residentSharedMemory(t)
	thereAndBack(1)
	ringsHavePages := func() bool { return residentSharedMemory(t) > before+1024 }
	if !ringsHavePages() {
		t.Fatal("the rings took no pages")
	}
	Eventually(t, "the rings to give their pages back", func() bool { return !ringsHavePages() })
	thereAndBack(2)
}
