package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// What rank 0 asks of the first rank of each host. A NIC is named by its index in the host's survey.
const (
	survey   star.Method[star.None, Host]      = "doctor survey"
	open     star.Method[int, string]          = "doctor open" // starts an agent on one NIC, and returns its ticket
	measure  star.Method[order, Figures]       = "doctor measure"
	shutDown star.Method[star.None, star.None] = "doctor close"
)

// An order is for a host that has an agent open.
type order struct {
	Ticket   string
	Address  netip.Addr // of the peer's NIC
	Duration time.Duration
}

const (
	shareName = "doctor"
	// peerTimeout is the default for a test, which is all that a silent NIC costs.
	peerTimeout = 5 * time.Second
)

// A member is a host's part in the tests. It has a new agent for each, so that none inherits another's trouble.
type member struct {
	Options

	mu     sync.Mutex
	nics   []localNIC
	memory []byte // noise to send, and then room to receive

	// While an agent is open:
	agent  *ferry.Agent
	nic    localNIC
	region *ferry.Region
}

func (m *member) handlers() []star.Handler {
	return []star.Handler{survey.Handle(m.survey), open.Handle(m.open), measure.Handle(m.measure), shutDown.Handle(m.shutDown)}
}

func (m *member) survey(ctx context.Context, _ star.None) (h Host, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h.Cores = runtime.NumCPU()
	h.Doctor, m.nics, err = m.examine(ctx)
	for _, n := range m.nics {
		h.NICs = append(h.NICs, &n.NIC)
	}
	return h, err
}

func (o Options) examineHost(ctx context.Context) (*doctor.Report, []localNIC, error) {
	report, err := doctor.Run(ctx, o.Options)
	if err != nil {
		return nil, nil, err
	}
	nics, err := findNICs(o.Settings)
	return report, nics, err
}

func (m *member) open(_ context.Context, index int) (ticket string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if index < 0 || index >= len(m.nics) || m.agent != nil {
		return "", fmt.Errorf("NIC %d cannot be opened now", index)
	}
	m.nic = m.nics[index]
	config, err := m.configFor(m.nic)
	if err != nil {
		return "", err
	}
	m.agent, err = ferry.NewAgent("ferry doctor", config)
	if err != nil {
		return "", err
	}
	if m.memory == nil {
		m.memory = newMemory()
	}
	m.region, err = m.agent.Register(m.memory)
	if err == nil {
		_, err = m.agent.Share(m.region.Range(noiseSize, largestCopy), ferry.ShareOptions{Name: shareName, Access: ferry.Read | ferry.Write})
	}
	return m.agent.Ticket(), err
}

// configFor restricts an agent to one NIC. RDMA's handshake goes by any interface.
func (m *member) configFor(n localNIC) (ferry.Config, error) {
	config, err := m.Settings.AnyPort(m.Log)
	config.Transports, config.SocketDir = []ferry.Transport{n.transport}, ""
	if config.PeerTimeout == 0 {
		config.PeerTimeout = peerTimeout
	}
	if config.TLS != nil { // a certificate does not name every interface, and the ticket has come by TLS
		config.TLS, config.Encryption = nil, ferry.EncryptionOn
	}
	if n.Transport == settings.TCP {
		config.Listen, config.Advertise, config.Interfaces = netip.AddrPortFrom(n.Address.Addr(), 0).String(), nil, nil
	}
	return config, err
}

func (m *member) measure(ctx context.Context, o order) (Figures, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.region == nil {
		return Figures{}, errors.New("no NIC is open")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.Duration+testTimeout, fmt.Errorf("the test has not ended after %v", testTimeout))
	defer cancel()
	figures, err := measurePeer(ctx, m.agent, m.region, o)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if m.nic.Transport == settings.TCP {
		figures.Detour = detour(m.nic.Address.Addr(), o.Address)
	}
	return figures, err
}

func (m *member) shutDown(context.Context, star.None) (star.None, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return star.None{}, m.closeAgent()
}

// leave closes an agent that rank 0 has left open. It does not wait for a call that is stuck.
func (m *member) leave() {
	if m.mu.TryLock() {
		defer m.mu.Unlock()
		_ = m.closeAgent() // nobody is left to tell
	}
}

func (m *member) closeAgent() (err error) {
	if m.agent != nil {
		err = m.agent.Close()
	}
	m.agent, m.region = nil, nil
	return err
}
