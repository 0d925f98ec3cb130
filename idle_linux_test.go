package ferry_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
)

func residentSharedMemory(t *testing.T) (kibibytes int) {
	_, field, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "RssShmem:")
	check(t, errOf(fmt.Sscan(field, &kibibytes)))
	return kibibytes
}

func TestIdleLinksGiveMemoryBackAndThenWorkAgain(t *testing.T) {
	const size = 20 << 20
	config := ferry.Config{PeerTimeout: 2 * time.Second} // idleness is noticed at heartbeats
	overTCP := config
	overTCP.Transports = tcpOnly().Transports
	overTLS := overTCP
	overTLS.TLS = newAuthority(t).issue(t)
	pairs := []*pair{newPair(t, "tcp", overTLS), newPair(t, "tcp", overTCP), newPair(t, "shm", config)}
	thereAndBack := func(seed byte) {
		for _, p := range pairs {
			out, back, remote := noise(seed, size), make([]byte, size), p.remote(make([]byte, size))
			check(t, p.copy(remote.All(), p.local(out).All()))
			check(t, p.copy(p.local(back).All(), remote.All()))
			wantBytes(t, back, out)
		}
	}

	before := residentSharedMemory(t)
	thereAndBack(1)
	ringsHavePages := func() bool { return residentSharedMemory(t) > before+1024 }
	if !ringsHavePages() {
		t.Fatal("the rings took no pages")
	}
	eventually(t, "the rings to give their pages back", func() bool { return !ringsHavePages() })
	thereAndBack(2)
}
