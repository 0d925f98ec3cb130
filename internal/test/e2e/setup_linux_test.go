package e2e

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const oddSize = 5<<20 + 4096 // tells Alloc's mapping from the runtime's

// setUpCalls are the system calls by which a constructor takes something, or can fail to. Package net
// panics if getsockname fails, and takes a failed getpeername to mean that it should go on waiting.
var setUpCalls = []fault.Call{
	{Name: "socket", Number: unix.SYS_SOCKET},
	{Name: "setsockopt", Number: unix.SYS_SETSOCKOPT},
	{Name: "getsockopt", Number: unix.SYS_GETSOCKOPT},
	{Name: "bind", Number: unix.SYS_BIND},
	{Name: "listen", Number: unix.SYS_LISTEN},
	{Name: "connect", Number: unix.SYS_CONNECT},
	{Name: "accept", Number: unix.SYS_ACCEPT4},
	{Name: "epoll_ctl", Number: unix.SYS_EPOLL_CTL, Arg: 2, Value: unix.EPOLL_CTL_ADD},
	{Name: "open", Number: unix.SYS_OPENAT, Arg: 3, Value: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_DIRECTORY},
	{Name: "getdents", Number: unix.SYS_GETDENTS64},
	{Name: "chmod", Number: unix.SYS_FCHMODAT},
	{Name: "rename", Number: unix.SYS_RENAMEAT},
	{Name: "memfd_create", Number: unix.SYS_MEMFD_CREATE},
	{Name: "ftruncate", Number: unix.SYS_FTRUNCATE},
	{Name: "add seals", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_ADD_SEALS},
	{Name: "get seals", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_GET_SEALS},
	{Name: "fstatfs", Number: unix.SYS_FSTATFS},
	{Name: "fstat", Number: unix.SYS_FSTAT},
	{Name: "map a ring", Number: unix.SYS_MMAP, Arg: 4, Value: unix.MAP_SHARED},
	{Name: "map a region", Number: unix.SYS_MMAP, Arg: 2, Value: oddSize},
	{Name: "send a ring", Number: unix.SYS_SENDMSG, Arg: 3},
	{Name: "receive a ring", Number: unix.SYS_RECVMSG, Arg: 3, Value: unix.MSG_CMSG_CLOEXEC},
}

func TestEverySystemCallOfEveryConstructorCanFail(t *testing.T) {
	conformance.WithFailingCalls(t, setUpCalls, func(failEach func(string, conformance.Constructor)) {
		constructEverything(t, failEach)
	})
}

func constructEverything(t *testing.T, failEachCall func(string, conformance.Constructor)) {
	dir := ShortTempDir(t)
	failEach := func(name string, construct conformance.Constructor) {
		files := len(Must(os.ReadDir(dir)))
		failEachCall(name, construct)
		Eventually(t, "the sockets to be removed", func() bool { return len(Must(os.ReadDir(dir))) == files })
	}
	base := ferry.Config{SocketDir: dir, PeerTimeout: time.Hour}
	agent := newAgent(t, "agent", base)
	failEach("NewAgent", func() (func() error, error) {
		agent, err := ferry.NewAgent("new", base)
		return agent.Close, err
	})
	failEach("Alloc", func() (func() error, error) {
		region, err := agent.Alloc(oddSize)
		return region.Close, err
	})
	overTCP, overTLS := base, base
	overTCP.Transports, overTLS.Transports, overTLS.TLS = tcpOnly().Transports, tcpOnly().Transports, Certified(trusted)
	for name, config := range map[string]ferry.Config{"shm": base, "tcp": overTCP, "tls": overTLS} {
		owner, dialer := newAgent(t, "owner", config), newAgent(t, "dialer", config)
		failEach("Connect by "+name, func() (func() error, error) {
			peer, err := dialer.Connect(Context(t), owner.Ticket())
			return func() error {
				if name == "shm" && peer.Path() != name {
					WantError(t, peer.Fallback(), nil, "shm: ")
				}
				return errors.Join(peer.Notify(Context(t), nil), peer.Close())
			}, err
		})
	}
}

// The other constructors make no system call, and fail only by their arguments or a closed agent.
func TestAConstructorThatIsRefusedLeavesNothing(t *testing.T) {
	p, file := newPair(t, ferry.Config{}), Must(os.Open(os.DevNull))
	agent, local := p.Initiator, p.Local(make([]byte, 8))
	attach := func(size int64) error { return ErrOf(agent.Attach(conformance.SizedFile{File: file, Extent: size})) }
	named := ferry.ShareOptions{Name: "name", Access: ferry.Read, TTL: time.Hour}
	before := leaktest.Take()
	WantError(t, attach(-1), ferry.ErrRange, "size is -1")
	WantError(t, ErrOf(agent.Attach(nil)), nil, "nil")
	WantError(t, ErrOf(agent.Share(local.Range(0, 9), named)), ferry.ErrRange)
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, "name")), ferry.ErrNotFound)
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{SocketDir: os.DevNull})), unix.ENOTDIR, "Config.SocketDir")
	Must(agent.Share(local.All(), named)) // the name was not taken
	Check(t, agent.Close())
	WantError(t, attach(0), ferry.ErrClosed)
	WantError(t, ErrOf(agent.Alloc(oddSize)), ferry.ErrClosed)
	Check(t, errors.Join(before.Await(), file.Close())) // the caller still owns the store
}
