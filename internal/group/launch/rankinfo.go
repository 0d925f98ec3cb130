// Package launch is both sides of starting ranks: [Job] starts them on this host, and [FromEnv] tells a
// process which one it is, whichever launcher started it.
package launch

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/pemfile"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Ferry's own environment variables.
const (
	RankVariable   = "FERRY_RANK"
	SizeVariable   = "FERRY_SIZE"
	RootVariable   = "FERRY_ROOT"
	SecretVariable = "FERRY_SECRET"

	TransportVariable   = "FERRY_TRANSPORT"
	EncryptionVariable  = "FERRY_ENCRYPTION"
	PeerTimeoutVariable = "FERRY_PEER_TIMEOUT"
	InterfacesVariable  = "FERRY_INTERFACES"
)

// A RankInfo is what a launcher tells a process about its job.
type RankInfo struct {
	Rank, Size int
	Root       string // rank 0's host:port, the absolute path of its Unix socket, or a name in a directory
	Secret     []byte
	TLS        *tls.Config
	Encryption handshake.Encryption
	Transports []string // their names, in order of preference, or nil if the choice is the program's
	Interfaces []string // for TCP, or nil

	PeerTimeout time.Duration // or zero for the default

	// NoRoot and NoSecret say why that field is empty and which variable to set. They are for a caller that
	// has nothing of its own to put there, and are nil if Size is 1.
	NoRoot, NoSecret error
}

// A launcher is known by its variables. Its root and secret are empty where it has none to offer.
type launcher struct {
	name   string
	rank   string
	sizes  []string // the first that is set counts
	root   func(environment) (string, error)
	secret func(environment) ([]byte, error)
	// spurious, if not nil, reports whether the rank's variable is set though
	// this launcher has started no ranks.
	spurious func(environment) bool
}

// launchers has the inner ones first, since a process inherits the variables of those outside.
var launchers = []launcher{
	{name: RankVariable, rank: RankVariable, sizes: []string{SizeVariable}},
	torchrun, mpirun, slurm,
}

// FromEnv reads the variables of the innermost launcher. It is ErrNotFound if there is none or a variable is
// missing, and ErrRange if one is malformed. Under mpirun it may leave a file in the job's directory.
func FromEnv(getenv func(string) string) (RankInfo, error) {
	env := environment(getenv)
	l, err := findLauncher(env)
	if err != nil {
		return RankInfo{}, err
	}
	var p RankInfo
	p.Rank, p.Size, err = l.rankAndSize(env)
	if err != nil {
		return RankInfo{}, err
	}
	if l.rank == slurmRankVariable && p.Rank == 0 && p.Size > 1 && outsideSrun(env) {
		return RankInfo{}, errs.New(errs.ErrNotFound, "this is the script or shell of a Slurm job with %d tasks, and nothing has started the others: put srun in front", p.Size)
	}
	p.Root, err = l.findRoot(env)
	if err != nil {
		return RankInfo{}, err
	}
	p.Secret, err = l.findSecret(env)
	if err != nil {
		return RankInfo{}, err
	}
	p.Transports, err = findTransports(env)
	if err != nil {
		return RankInfo{}, err
	}
	p.Encryption, err = handshake.ParseEncryption(cmp.Or(env.get(EncryptionVariable), "auto"))
	if err != nil {
		return RankInfo{}, env.malformed(EncryptionVariable, "auto, on or off")
	}
	p.Interfaces = slices.Collect(strings.FieldsSeq(strings.ReplaceAll(env.get(InterfacesVariable), ",", " ")))
	p.PeerTimeout, err = findPeerTimeout(env)
	if err != nil {
		return RankInfo{}, err
	}
	if !strings.HasPrefix(p.Root, "/") { // ranks that meet at a socket stay on loopback, which a certificate seldom names
		p.TLS, err = findTLS(env)
		if err != nil {
			return RankInfo{}, err
		}
	}
	if p.Size > 1 && p.Root == "" {
		p.NoRoot = errs.New(errs.ErrNotFound, "%s does not say where rank 0 is: set %s to its host:port on every rank", l.name, RootVariable)
	}
	if p.Size > 1 && p.Secret == nil {
		p.NoSecret = errs.New(errs.ErrDenied, "%s gives the ranks no secret: set %s to the same random text on every rank", l.name, SecretVariable)
	}
	return p, nil
}

// Started reports whether a launcher has started this process as a rank, or somebody has at least meant to.
// FromEnv cannot say, since it takes no launcher and half of one's variables for the same kind of error.
func Started(getenv func(string) string) bool {
	env := environment(getenv)
	return slices.ContainsFunc(launchers, func(l launcher) bool { return env.get(l.rank) != "" && (l.spurious == nil || !l.spurious(env)) })
}

func findLauncher(env environment) (launcher, error) {
	var halfSet error
	var ranks []string
	for _, l := range launchers {
		if env.get(l.rank) != "" {
			return l, nil
		}
		// Batch scripts often export WORLD_SIZE and leave the rank to Slurm, so only our own is final.
		if size := env.firstSet(l.sizes...); size != "" {
			halfSet = cmp.Or(halfSet, env.lacks(l.rank, size))
			if size == SizeVariable {
				break
			}
		}
		ranks = append(ranks, l.rank)
	}
	return launcher{}, cmp.Or(halfSet, errs.New(errs.ErrNotFound,
		"none of %s is set: start the program with ferry run, torchrun, mpirun or srun", strings.Join(ranks, ", ")))
}

func (l launcher) rankAndSize(env environment) (rank, size int, err error) {
	sizeVariable := env.firstSet(l.sizes...)
	if sizeVariable == "" {
		return 0, 0, env.lacks(strings.Join(l.sizes, " or "), l.rank)
	}
	size, err = env.number(sizeVariable, 1)
	if err != nil {
		return 0, 0, err
	}
	rank, err = env.number(l.rank, 0)
	if err == nil && rank >= size {
		err = env.malformed(l.rank, "less than "+env.show(sizeVariable))
	}
	return rank, size, err
}

func (l launcher) findRoot(env environment) (string, error) {
	switch root := env.get(RootVariable); {
	case strings.HasPrefix(root, "/"), !strings.Contains(root, ":") && directory.CheckName(root) == nil, wire.IsAddress(root) && !strings.HasSuffix(root, ":0"):
		return root, nil
	case strings.HasPrefix(root, wire.TicketPrefix+"/"): // not to be quoted
		return "", errs.New(errs.ErrRange, "%s is a ticket, and ranks meet at an address or a name", RootVariable)
	case root != "":
		return "", env.malformed(RootVariable, "host:port with a fixed port, the absolute path of a socket, or a name")
	case l.root == nil:
		return "", nil
	}
	return l.root(env)
}

func (l launcher) findSecret(env environment) ([]byte, error) {
	switch {
	case env.get(SecretVariable) != "":
		return []byte(env(SecretVariable)), nil // untrimmed, as the file commands take it
	case l.secret == nil:
		return nil, nil
	}
	return l.secret(env)
}

func findPeerTimeout(env environment) (time.Duration, error) {
	if env.get(PeerTimeoutVariable) == "" {
		return 0, nil
	}
	timeout, err := handshake.ParsePeerTimeout(env.get(PeerTimeoutVariable))
	if err != nil {
		return 0, env.malformed(PeerTimeoutVariable, handshake.PeerTimeoutForms)
	}
	return timeout, nil
}

func findTransports(env environment) ([]string, error) {
	if env.get(TransportVariable) == "" {
		return nil, nil
	}
	names := strings.FieldsFunc(strings.ToLower(env(TransportVariable)), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	wellFormed := len(names) > 0
	for i, name := range names {
		wellFormed = wellFormed && slices.Contains([]string{"shm", "tcp", "rdma", "fabric", "ucx"}, name) && slices.Index(names, name) == i
	}
	if !wellFormed {
		return nil, env.malformed(TransportVariable, "shm, tcp, rdma, fabric or ucx, or several different ones with commas between")
	}
	return names, nil
}

// An environment looks up variables. A blank one counts as not set.
type environment func(name string) string

func (env environment) get(name string) string { return strings.TrimSpace(env(name)) }

// firstSet returns a name, or "" if none is set.
func (env environment) firstSet(names ...string) string {
	for _, name := range names {
		if env.get(name) != "" {
			return name
		}
	}
	return ""
}

func (env environment) number(name string, least int) (int, error) {
	n, err := strconv.Atoi(env.get(name))
	if err != nil || n < least {
		return 0, env.malformed(name, fmt.Sprintf("a whole number of at least %d", least))
	}
	return n, nil
}

func (env environment) show(name string) string { return fmt.Sprintf("%s=%.200q", name, env(name)) }

func (env environment) malformed(name, want string) error {
	return errs.New(errs.ErrRange, "%s is not %s", env.show(name), want)
}

func (env environment) lacks(missing, present string) error {
	return errs.New(errs.ErrNotFound, "%s needs %s to be set too", env.show(present), missing)
}

// The variables that name PEM files.
const (
	TLSCAVariable   = "FERRY_TLS_CA_FILE"
	TLSCertVariable = "FERRY_TLS_CERT_FILE"
	TLSKeyVariable  = "FERRY_TLS_KEY_FILE"
)

// findTLS returns nil if none of the variables is set. Its errors quote no value, which may be a key itself.
func findTLS(env environment) (*tls.Config, error) {
	names := []string{TLSCAVariable, TLSCertVariable, TLSKeyVariable}
	if env.firstSet(names...) == "" {
		return nil, nil
	}
	for _, name := range names {
		if env.get(name) == "" {
			return nil, errs.New(errs.ErrNotFound, "%s needs %s to be set too", env.firstSet(names...), name)
		}
	}
	authorities, err := pemfile.Authorities(env.get(TLSCAVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSCAVariable, err)
	}
	chain, err := pemfile.Chain(env.get(TLSCertVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSCertVariable, err)
	}
	pair, err := pemfile.Pair(chain, env.get(TLSKeyVariable))
	if err != nil {
		return nil, errs.New(errs.ErrRange, "%s: %w", TLSKeyVariable, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: authorities}, nil
}
