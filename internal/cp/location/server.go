package location

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// nameWait is for a server that was started a moment ago. To wait longer would make a typo look like a hang.
	nameWait = 3 * time.Second
	// namedConnectWait is for a name that is listed, but whose agent may be dead.
	namedConnectWait = 30 * time.Second
	// maxShownName is too short for a credential that has lost its end to be guessed from.
	maxShownName = 40
)

// anyCredential finds one that has lost what set it apart. No label of a host's name is as long.
var anyCredential = regexp.MustCompile(fmt.Sprintf(`[\w-]{%d,}`, wire.CredentialLength))

// CheckName refuses a name that cannot stand in a URL. Its errors do not quote the name.
func CheckName(name string) error {
	if strings.Contains(name, "@") || anyCredential.MatchString(name) {
		return fmt.Errorf("a name must have no @, and no word of %d characters, which would pass for a credential", wire.CredentialLength)
	}
	return directory.CheckName(name)
}

// ParsePeer takes a ticket, host:port, a name or a Ferry URL. Its errors never quote a credential.
func ParsePeer(text string) (Location, error) {
	text = strings.TrimSpace(text)
	switch scheme := schemeOf(text); {
	case scheme != nil && strings.EqualFold(scheme[1], Ferry):
		return Parse(text)
	case strings.HasPrefix(text, wire.TicketPrefix+"/"):
		if _, err := wire.ParseTicket(text); err != nil {
			return Location{}, err
		}
		return Parse(URL(text))
	case !strings.Contains(text, "/"):
		if p, err := Parse(Ferry + "://" + text); err == nil {
			return p, nil
		}
	}
	return Location{}, errors.New("a peer is a ticket, a ferry:// URL, HOST:PORT or a name in etcd")
}

// IsNamed reports whether it takes a directory to find the location.
func (p Location) IsNamed() bool {
	return p.Scheme == Ferry && p.ticket == "" && !wire.IsAddress(p.host)
}

// Host returns the addresses, the name or the bucket, for people to read.
func (p Location) Host() string {
	if p.IsNamed() && len(p.host) > maxShownName {
		return strings.ToValidUTF8(p.host[:maxShownName], "") + "..."
	}
	return p.host
}

// Connect returns the agent at a Ferry location. The config is the one that agent was started with.
func (p Location) Connect(ctx context.Context, agent *ferry.Agent, config ferry.Config) (*ferry.Peer, error) {
	switch {
	case p.ticket != "":
		return agent.Connect(ctx, p.ticket)
	case p.IsNamed():
		return p.connectByName(ctx, agent, config)
	case len(config.Secret) == 0:
		return nil, errs.New(errs.ErrDenied, "the address comes with no credential, and %s is not set", launch.SecretVariable)
	}
	return agent.Connect(ctx, p.host)
}

// connectByName finds the entry before Connect does, since Connect has one deadline, and could not tell a name that
// nobody has from one whose holder has died.
func (p Location) connectByName(ctx context.Context, agent *ferry.Agent, config ferry.Config) (*ferry.Peer, error) {
	if config.Directory == nil {
		return nil, errors.New("there is no directory of names")
	}
	finding, cancel := context.WithTimeout(ctx, nameWait)
	defer cancel()
	entry, err := hook.Follow(config.Directory).Find(finding, directory.Agents, p.host)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return nil, errs.New(errs.ErrNotFound, "no agent named %q has appeared in etcd within %v", p.Host(), nameWait)
	case err != nil:
		return nil, err
	case entry.Key == nil && len(config.Secret) == 0:
		return nil, errs.New(errs.ErrDenied, "agent %q has a secret or TLS, and %s is not set", p.Host(), launch.SecretVariable)
	}
	connecting, cancel := context.WithTimeout(ctx, namedConnectWait)
	defer cancel()
	peer, err := agent.Connect(connecting, p.host)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, errs.New(errs.ErrPeerLost, "agent %q does not answer, and none has taken its name within %v", p.Host(), namedConnectWait)
	}
	return peer, err
}

// UniqueName is for a client with a directory, which is published like any agent.
func UniqueName(command string) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s on %s %s", command, strings.ReplaceAll(host, "/", "-"), rand.Text()[:10])
}
