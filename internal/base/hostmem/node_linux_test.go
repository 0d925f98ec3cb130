package hostmem_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestTheNodeOfMemoryIsOneOfTheHosts(t *testing.T) {
	if _, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, 0, 0, 0, 0, 0, 0); errno != 0 {
		t.Skip("get_mempolicy:", errno)
	}
	node := hostmem.Node([]byte{1})
	if _, err := os.Stat(fmt.Sprint("/sys/devices/system/node/node", node)); err != nil {
		t.Errorf("it is on node %d: %v", node, err)
	}
}
