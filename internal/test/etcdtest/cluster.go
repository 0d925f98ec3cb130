// Package etcdtest runs real etcd servers on loopback, for tests. FERRY_TEST_ETCD names the binary, and .ci/etcd
// sets it.
package etcdtest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Cluster is some etcd processes, which end with the test. Its methods belong to the test's goroutine.
type Cluster struct {
	t            testing.TB
	binary       string
	flags        []string
	members      []*member
	generation   int // of the store
	tls          *tls.Config
	rootPassword string
}

// Start returns a cluster that is ready, or skips the test if there is no etcd. The flags go to every member.
func Start(t testing.TB, members int, flags ...string) *Cluster {
	t.Helper()
	return start(t, members, nil, flags)
}

// StartTLS is Start for a cluster that needs TLS and a client certificate. See [Cluster.TLS].
func StartTLS(t testing.TB, members int) *Cluster {
	t.Helper()
	config, flags := certify(t)
	return start(t, members, config, flags)
}

func start(t testing.TB, members int, config *tls.Config, flags []string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, binary: os.Getenv("FERRY_TEST_ETCD"), flags: flags, tls: config}
	if c.binary == "" {
		Lacks(t, "etcd", errors.New("FERRY_TEST_ETCD is not set; .ci/etcd sets it"))
	}
	for i := range members {
		c.members = append(c.members, &member{name: fmt.Sprint("member", i), dir: t.TempDir(), client: reserve(t), peer: reserve(t)})
	}
	t.Cleanup(func() {
		c.Kill()
		if t.Failed() {
			for _, m := range c.members {
				t.Logf("the end of the log of %s:\n%s", m.name, m.logTail())
			}
		}
	})
	c.Restart()
	return c
}

// Endpoints returns the host:port of each member. They last through restarts and wipes.
func (c *Cluster) Endpoints() (endpoints []string) {
	for _, m := range c.members {
		endpoints = append(endpoints, m.client)
	}
	return endpoints
}

// TLS returns a client's configuration, with a certificate that the cluster trusts. It is nil after Start.
func (c *Cluster) TLS() *tls.Config { return c.tls.Clone() }

// Kill ends the members with these indexes, or all of them, with no warning.
func (c *Cluster) Kill(indexes ...int) {
	for _, m := range c.pick(indexes) {
		if err := m.kill(); err != nil {
			c.t.Errorf("etcd %s: %v", m.name, err)
		}
	}
}

// Restart starts those of these members, or of all, that are not running, and waits until they serve reads.
func (c *Cluster) Restart(indexes ...int) {
	for _, m := range c.pick(indexes) {
		if m.process == nil {
			Check(c.t, m.start(c.binary, c.flagsOf(m)))
		}
	}
	for _, m := range c.pick(indexes) {
		c.ask(m, "etcd to be ready", func(ctx context.Context, client *clientv3.Client) bool {
			return ErrOf(client.Get(ctx, "ready")) == nil
		})
	}
}

// Wipe kills every member and starts an empty cluster in their place, with a new ID and no authentication.
func (c *Cluster) Wipe() {
	c.Kill()
	c.generation++
	c.rootPassword = ""
	c.Restart()
}

// Freeze stops these members, or all, with their connections open.
func (c *Cluster) Freeze(indexes ...int) {
	for _, m := range c.pick(indexes) {
		Check(c.t, m.process.Freeze())
	}
}

// Thaw undoes Freeze.
func (c *Cluster) Thaw(indexes ...int) {
	for _, m := range c.pick(indexes) {
		Check(c.t, m.process.Thaw())
	}
}

// Leader waits for there to be one, and returns its index. No member may be frozen.
func (c *Cluster) Leader() (index int) {
	Eventually(c.t, "etcd to have a leader", func() (found bool) {
		for i, m := range c.members {
			if m.process == nil || found {
				continue
			}
			c.ask(m, "etcd's status", func(ctx context.Context, client *clientv3.Client) bool {
				status, err := client.Status(ctx, m.client)
				index, found = i, err == nil && status.Leader == status.Header.MemberId
				return err == nil
			})
		}
		return found
	})
	return index
}

// Client returns a client that may do anything, and is closed with the test.
func (c *Cluster) Client() *clientv3.Client {
	client, err := c.dial(c.Endpoints()...)
	Check(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// RequireLogin enables authentication, with one user who may read and write the keys that have the prefix.
func (c *Cluster) RequireLogin(user, password, prefix string) {
	const rootPassword = "for the test alone"
	t, ctx, client := c.t, Context(c.t), c.Client()
	for name, password := range map[string]string{"root": rootPassword, user: password} {
		Check(t, ErrOf(client.UserAdd(ctx, name, password)))
		Check(t, ErrOf(client.RoleAdd(ctx, name)))
		Check(t, ErrOf(client.UserGrantRole(ctx, name, name)))
	}
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	Check(t, ErrOf(client.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), readWrite)))
	Check(t, ErrOf(client.AuthEnable(ctx)))
	c.rootPassword = rootPassword
}

func (c *Cluster) pick(indexes []int) (members []*member) {
	if len(indexes) == 0 {
		return c.members
	}
	for _, i := range indexes {
		members = append(members, c.members[i])
	}
	return members
}

func (c *Cluster) flagsOf(m *member) []string {
	var peers []string
	for _, m := range c.members {
		peers = append(peers, m.name+"=http://"+m.peer)
	}
	url := "http://" + m.client
	if c.tls != nil {
		url = "https://" + m.client
	}
	generation := fmt.Sprint("generation", c.generation)
	return append([]string{
		"--name", m.name, "--data-dir", generation, "--initial-cluster-token", generation,
		"--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", "http://" + m.peer, "--initial-advertise-peer-urls", "http://" + m.peer,
		"--initial-cluster", strings.Join(peers, ","),
		"--enable-grpc-gateway=false", "--unsafe-no-fsync", "--bcrypt-cost", "4", "--logger", "zap",
	}, c.flags...)
}

func (c *Cluster) dial(endpoints ...string) (*clientv3.Client, error) {
	const pause = 50 * time.Millisecond
	eager := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pause, Multiplier: 1, MaxDelay: pause}, MinConnectTimeout: Patience}
	return clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: c.TLS(), Username: "root", Password: c.rootPassword, // no password, no login
		DialTimeout: Patience, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithConnectParams(eager)},
	})
}

// ask puts a question to one member until it is answered.
func (c *Cluster) ask(m *member, what string, question func(context.Context, *clientv3.Client) (answered bool)) {
	Eventually(c.t, what, func() bool {
		client, err := c.dial(m.client)
		if err != nil {
			return false
		}
		defer func() { _ = client.Close() }()
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		return question(ctx, client)
	})
}

type member struct {
	name, dir    string
	client, peer string // addresses
	process      *fault.Process
	killed       chan struct{}
}

func (m *member) start(binary string, flags []string) error {
	log, err := os.OpenFile(filepath.Join(m.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	command := exec.Command(binary, flags...)
	command.Dir, command.Stdout, command.Stderr, command.SysProcAttr = m.dir, log, log, dieWithParent()
	command.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // and none of the user's ETCD_ settings

	started, killed := make(chan error), make(chan struct{})
	go func() {
		// To the kernel the parent is this thread, so no other goroutine may take it and end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		process, err := fault.Start(command)
		if err == nil {
			m.process, m.killed = process, killed
		}
		started <- err
		if err == nil {
			<-killed
		}
	}()
	return <-started
}

func (m *member) kill() error {
	if m.process == nil {
		return nil
	}
	err := m.process.Kill()
	m.process = nil
	close(m.killed)
	return err
}

func (m *member) logTail() []byte {
	log, _ := os.ReadFile(filepath.Join(m.dir, "log"))
	return log[max(0, len(log)-1500):]
}

// reserve returns an address that stays free while its member is down. The port is below those that the kernel
// hands out, and holding the same UDP port keeps every other cluster off it.
func reserve(t testing.TB) string {
	for range 1000 {
		address := fmt.Sprint("127.0.0.1:", 12000+rand.N(8000))
		udp, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = udp.Close() })
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}
