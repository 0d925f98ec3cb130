package ferry

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"log/slog"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// Config holds an agent's settings. The zero value is an agent on loopback that admits only those who
// have its ticket.
type Config struct {
	// Listen is the host:port of the one TCP port that the agent uses. The default is "127.0.0.1:0". With "none"
	// the agent only dials, and has no address, ticket or entry in the directory.
	Listen string
	// Advertise lists where peers should dial the agent, for its ticket and its entry in the directory. Each
	// is a host, or a host:port if the port differs from the agent's own, and there may be 32. The default is
	// the address in Listen or, if that is every interface, all of this host's.
	Advertise []string
	// Interfaces names the network interfaces that TCP spreads large copies over and fails over between, as "eth1" or
	// "ens*". They also become the default for Advertise. The default is those that share a subnet with one of the peer's,
	// as far as Listen and Advertise allow, but an unencrypted link keeps to one unless either agent names some. It works only
	// on Linux.
	Interfaces []string
	// Directory, if not nil, has the agent's name from NewAgent until Close, and lets [Agent.Connect] take
	// names. Without Secret or TLS the entry holds a key, so whoever can read the directory can connect: from
	// any host if the directory asks for a login or a certificate, and otherwise from this host only.
	// The agent does not close it.
	Directory Directory
	// SocketDir is a local directory that containers on one host share, which lets agents in different
	// network namespaces use shared memory and Mappable shares. With a ticket they then need no network
	// between them. Each may mount it at its own path, of at most 70 bytes. Only the agents should be able
	// to write to it.
	SocketDir string
	// Secret lets agents that have the same one connect by address. It never crosses the wire, but
	// guesses can be tested against a handshake, so it must have at least 16 bytes and should be random.
	Secret []byte
	// Encryption says where the agent asks for TLS 1.3 on TCP. That needs no certificates, since the ticket or
	// the secret authenticates it. A connection is encrypted if either of its agents asks.
	Encryption Encryption
	// TLS demands certificates, for both dialing and accepting, and encrypts every TCP connection. Both
	// agents need it. A dialer's certificate is checked against ClientCAs, or RootCAs if that is nil.
	// A trusted certificate is enough to connect by address, unless Secret is set too.
	TLS *tls.Config
	// Transports lists those that may be used. When this agent connects, it tries them in this order.
	// The default is [Shm], then [TCP].
	Transports []Transport
	// PeerTimeout is the silence after which a peer is lost, and it bounds Connect too. No shorter
	// pause or outage loses a peer, and a longer one is reported at most 30% later. The default is
	// 10 seconds, and the least is 10 milliseconds.
	PeerTimeout time.Duration
	// Logger records peers that join and leave, fallbacks and refused connections. The default is silent.
	Logger *slog.Logger
}

// Encryption is a choice for [Config.Encryption].
type Encryption uint8

// The choices.
const (
	// EncryptionAuto, the default, asks for TLS unless the peer has a loopback address.
	EncryptionAuto Encryption = iota
	// EncryptionOn asks for it on loopback too.
	EncryptionOn
	// EncryptionOff never asks. It is faster, for a network on which nobody else can read or change packets.
	EncryptionOff
)

// A Transport is a way to move bytes to a peer. Packages transport/rdma, transport/fabric and transport/ucx have more.
type Transport struct{ transportHook }

type transportHook = hook.To[transport.Transport]

// Shm moves bytes through rings in shared memory. It works on Linux, between processes on one host
// that share a network namespace or [Config.SocketDir], and it is chosen only after both have mapped the
// rings. It needs no right to trace the peer, no process IDs and no /dev/shm.
func Shm() Transport { return Transport{hook.New[transport.Transport](shm.Transport{})} }

// TCP moves bytes over a few connections to the peer's one port.
func TCP() Transport { return Transport{hook.New[transport.Transport](tcp.Transport{})} }

func (c Config) withDefaults(name string) (engine.Config, error) {
	if len(c.Transports) == 0 {
		c.Transports = []Transport{Shm(), TCP()}
	}
	config := engine.Config{
		Name:        name,
		Listen:      cmp.Or(c.Listen, "127.0.0.1:0"),
		Advertise:   c.Advertise,
		Interfaces:  slices.Clone(c.Interfaces),
		SocketDir:   c.SocketDir,
		Limits:      engine.DefaultLimits,
		Secret:      bytes.Clone(c.Secret),
		TLS:         c.TLS,
		Encryption:  handshake.Encryption(c.Encryption),
		PeerTimeout: cmp.Or(c.PeerTimeout, 10*time.Second),
		Logger:      cmp.Or(c.Logger, slog.New(slog.DiscardHandler)).With("agent", name),
	}
	for _, t := range c.Transports {
		config.Transports = append(config.Transports, hook.Follow(t))
	}
	var err error
	config.Directory, err = directory.Behind(c.Directory)
	return config, err
}
