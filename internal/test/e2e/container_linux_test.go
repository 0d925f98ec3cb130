package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	// volumeVariable names the directory that is mounted at volume in a container.
	volumeVariable = "FERRY_TEST_VOLUME"
	volume         = "/volume"
)

// A container has its own user, mount, PID and IPC namespaces, an empty root, no right to reach into other
// processes, and 64 KiB of locked memory.
type container struct {
	devShm     bool // it has a /dev/shm of 1 MiB
	ownNetwork bool
	published  bool // its port is forwarded from outside
	socketDir  bool // both agents are given the volume
	tls        bool
	denied     []fault.Call
	only       []ferry.Transport

	wantPath, wantReason string
	wantRead             string // if it is set the share is Mappable, and this is the path of a read
}

func TestContainers(t *testing.T) {
	noMemfd := []fault.Call{{Number: unix.SYS_MEMFD_CREATE}}
	for name, c := range map[string]container{
		"no_dev_shm":             {wantPath: "shm"},
		"small_dev_shm":          {devShm: true, wantPath: "shm"},
		"directory_alone":        {ownNetwork: true, socketDir: true, wantPath: "shm"},
		"directory_and_tls":      {ownNetwork: true, socketDir: true, tls: true, wantPath: "shm"},
		"directory_and_port":     {ownNetwork: true, published: true, socketDir: true, wantPath: "shm"},
		"mapped_by_directory":    {ownNetwork: true, socketDir: true, wantPath: "shm", wantRead: "mapped"},
		"unmapped_by_port":       {ownNetwork: true, published: true, wantPath: "tcp", wantReason: "Config.SocketDir is not set", wantRead: "tcp"},
		"port_alone":             {ownNetwork: true, published: true, wantPath: "tcp", wantReason: "another network namespace and Config.SocketDir is not set"},
		"port_but_shm_required":  {ownNetwork: true, published: true, only: []ferry.Transport{ferry.Shm()}, wantReason: "no transport works"},
		"no_memfd":               {denied: noMemfd, wantPath: "tcp", wantReason: "memfd_create: operation not permitted"},
		"no_memfd_and_no_route":  {ownNetwork: true, socketDir: true, denied: noMemfd, wantReason: "only its socket in Config.SocketDir"},
		"no_directory_nor_route": {ownNetwork: true, wantReason: "connection refused"},
	} {
		t.Run(name, c.test)
	}
}

func (c container) config(volume string) ferry.Config {
	config := ferry.Config{Transports: c.only}
	if c.socketDir {
		config.SocketDir = volume
	}
	if c.tls {
		config.TLS = Certified(trusted)
	}
	return config
}

func (c container) test(t *testing.T) {
	if conformance.IsHelper() {
		c.enter(t)
	}
	harness := harnessOf(c.config(volume))
	if c.wantRead != "" {
		harness.Mappable = true
		harness.NewRegion = func(_ testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			region := Must(agent.Alloc(int64(len(content))))
			copy(region.Bytes(), content)
			return region, conformance.PlainMemory(region.Bytes())
		}
	}
	launcher := harness.Launcher(t)
	dir, command := ShortTempDir(t), launcher.Command(t)
	command.Env = append(command.Env, volumeVariable+"="+dir)
	c.confine(t, command)

	// Inside and outside, the port has the same number. It is held, so that nothing else can answer on it.
	port, address := reservePort(t)
	listen := ""
	command.ExtraFiles = []*os.File{port}
	if c.ownNetwork {
		listen = address
	}
	if c.published {
		Check(t, unix.Listen(int(port.Fd()), 16))
	}
	helper := launcher.Start(t, command, listen)
	const size = 8 << 20
	helper.Share("pool", 1, size)

	agent := newAgent(t, "outside", c.config(dir))
	if c.wantPath == "" {
		WantError(t, ErrOf(agent.Connect(Context(t), helper.Ticket)), nil, c.wantReason)
		return
	}
	p := conformance.Connect(t, agent, helper.Ticket)
	if fallback := p.Peer.Fallback(); p.Peer.Path() != c.wantPath || (c.wantReason == "") != (fallback == nil) {
		t.Fatalf("the path is %s, because %v", p.Peer.Path(), fallback)
	} else if fallback != nil {
		WantError(t, fallback, nil, c.wantReason)
	}
	pool, mine := Must(p.Peer.Open(p.Ctx, "pool")), Must(agent.Alloc(1<<30))
	read := p.Start(mine.Range(0, size), pool.All(), "")
	Check(t, read.Wait())
	if path := read.Stats().Path; path != cmp.Or(c.wantRead, c.wantPath) {
		t.Fatalf("the read went by %s, because %v", path, read.Fallback())
	} else if path == c.wantRead && path != "mapped" {
		WantError(t, read.Fallback(), nil, "does not share Config.SocketDir")
	}
	WantBytes(t, mine.Bytes()[:size], Noise(1, size))
	Check(t, p.Copy(pool.All(), p.Local(Noise(2, size)).All()))
	helper.WantNoise(2)

	// All that a killed container leaves is its sockets, which the next agent removes.
	Check(t, errors.Join(helper.Kill(), agent.Close(), newAgent(t, "next", c.config(dir)).Close()))
	if left := Must(os.ReadDir(dir)); len(left) != 0 {
		t.Fatalf("%v are left", left)
	}
}

func TestAShareExpiresByItsOwnersClockHoweverFarOffThatIs(t *testing.T) {
	const skewedVariable, skew = "FERRY_TEST_SKEWED", 1000 * time.Hour
	if _, err := os.Stat("/proc/self/ns/time"); err != nil {
		Lacks(t, "time namespaces", err)
	}
	if conformance.IsHelper() && os.Getenv(skewedVariable) == "" {
		runtime.LockOSThread() // the namespace is this thread's, and takes effect when it starts a program
		Check(t, unix.Unshare(unix.CLONE_NEWTIME))
		offsets := "/proc/" + filepath.Base(Must(os.Readlink("/proc/thread-self"))) + "/timens_offsets"
		Check(t, os.WriteFile(offsets, fmt.Appendf(nil, "monotonic %.0f 0", skew.Seconds()), 0))
		Check(t, unix.Exec(os.Args[0], os.Args, append(os.Environ(), skewedVariable+"=1")))
	}
	launcher := harnessOf(ferry.Config{}).Launcher(t)
	command := launcher.Command(t)
	container{}.confine(t, command)
	helper := launcher.Start(t, command, "")
	helper.Share("pool", 1, 8)
	p := conformance.Connect(t, newAgent(t, "outside", ferry.Config{}), helper.Ticket)
	pool, mine := Must(p.Peer.Open(p.Ctx, "pool")), p.Local(make([]byte, 8))
	helper.Renew(time.Hour)
	Check(t, p.Copy(mine.All(), pool.All()))
	helper.Renew(100 * time.Millisecond)
	time.Sleep(200 * time.Millisecond)
	WantError(t, p.Copy(mine.All(), pool.All()), ferry.ErrRevoked, "expired")
}

// reservePort returns a socket that is bound on loopback, and refuses connections until it listens. Until
// then an agent may listen on the port, which the kernel gives to nobody else.
func reservePort(t *testing.T) (*os.File, string) {
	fd := Must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	socket := Closing(t, os.NewFile(uintptr(fd), "port"))
	Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	Check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return socket, "127.0.0.1:" + strconv.Itoa(Must(unix.Getsockname(fd)).(*unix.SockaddrInet4).Port)
}

func (c container) confine(t *testing.T, command *exec.Cmd) {
	command.SysProcAttr = fault.AsUser(0)
	command.SysProcAttr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	if c.ownNetwork {
		command.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	}
	// Some systems make the namespaces and then deny the mounts.
	probe, attributes := exec.Command(command.Path, "-test.list", "none"), *command.SysProcAttr
	probe.SysProcAttr, attributes.Unshareflags, probe.Env = &attributes, unix.CLONE_NEWNS, []string{RaceOptions()}
	if err := probe.Run(); err != nil {
		Lacks(t, "user namespaces", err)
	}
}

// enter runs in the helper process.
func (c container) enter(t *testing.T) {
	root := os.TempDir()
	Check(t, errors.Join(unix.Mount("none", root, "tmpfs", 0, "size=1m"), os.Mkdir(root+volume, 0o700)))
	Check(t, unix.Mount(os.Getenv(volumeVariable), root+volume, "", unix.MS_BIND, ""))
	if c.devShm {
		Check(t, os.MkdirAll(root+"/dev/shm", 0o700))
	}
	if c.wantRead != "" { // a host is known by its boot ID
		Check(t, errors.Join(os.Mkdir(root+"/proc", 0o700), unix.Mount("/proc", root+"/proc", "", unix.MS_BIND|unix.MS_REC, "")))
	}
	Check(t, errors.Join(unix.Chroot(root), unix.Chdir("/")))
	Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: 64 << 10}))
	denied := c.denied
	for _, number := range []uint32{unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD} {
		denied = append(denied, fault.Call{Number: number})
	}
	Check(t, fault.Deny(unix.EPERM, denied...))
	if !c.ownNetwork {
		return
	}
	loopback := Must(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP)
	Check(t, unix.IoctlIfreq(Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), unix.SIOCSIFFLAGS, loopback))
	if c.published {
		outside := Must(net.FileListener(os.NewFile(conformance.FirstExtraFile, "port")))
		fault.Forward(outside, outside.Addr().String())
	}
}
