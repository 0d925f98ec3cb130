package ferry

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// An Agent is one endpoint. It owns its regions, shares, peers and requests, and serves its peers on
// goroutines of its own: the program never has to call it for a peer's transfer to finish.
type Agent struct {
	impl *engine.Agent
	agentHook
	peerTimeout time.Duration
	topics      topics
}

type agentHook = hook.To[*engine.Agent]

// NewAgent starts an agent, which is listening when it returns. The name is for people and need not be
// unique: it is UTF-8 text of 1 to 1,024 bytes.
//
// With [Config.Directory] the name is for peers too. It then has no slash and no white space at either end, and
// is not of the form host:port. If a live agent has it, the error is [ErrExists]. If a dead one has, NewAgent
// waits for that lease to run out.
func NewAgent(name string, cfg Config) (*Agent, error) {
	var impl *engine.Agent
	config, err := cfg.withDefaults(name)
	if err == nil {
		impl, err = engine.NewAgent(config)
	}
	if err != nil {
		return nil, failed(err, "new agent %.64q", name)
	}
	return &Agent{impl: impl, agentHook: hook.New(impl), peerTimeout: config.PeerTimeout}, nil
}

// Name returns the name that was given to [NewAgent].
func (a *Agent) Name() string { return a.impl.Name() }

// PeerTimeout returns Config.PeerTimeout, or its default.
func (a *Agent) PeerTimeout() time.Duration { return a.peerTimeout }

// Addr returns the host:port that the agent listens on.
func (a *Agent) Addr() string { return a.impl.Addr() }

// Ticket returns the agent's addresses and a credential, as one word for [Agent.Connect]. It is good for
// this instance of the agent only. Treat it as a password: whoever has it can connect.
//
// The addresses are in it as plain text. To connect through a port forward, replace them.
func (a *Agent) Ticket() string { return a.impl.Ticket() }

// Close closes every peer, share and region of the agent, and stops listening. Its transfers end with
// [ErrClosed], and its peers' with [ErrPeerLost]. Once it returns, nothing touches the agent's memory.
func (a *Agent) Close() error {
	if err := a.impl.Close(); err != nil {
		return failed(err, "close agent %q", a.Name())
	}
	return nil
}
