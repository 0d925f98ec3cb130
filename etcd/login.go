package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
)

// A login hashes a password and writes through Raft, which makes a slow etcd slower. So the logins that timeouts cause
// are kept apart by a gap, which doubles while they go on.
const firstLoginGap, lastLoginGap = time.Second, 8 * time.Second

var errNeedsLogin = errors.New("it needs a user name and a password")

// A login keeps a token, and gets another when etcd no longer takes it.
type login struct {
	auth               pb.AuthClient
	username, password string
	// current holds the token while nobody is fetching one, and nil at first. Unlike a mutex, it can be
	// waited for with a context.
	current chan *token
	// accepted says that etcd has given a token, so it has authentication enabled. The members share it.
	accepted *atomic.Bool

	// These are about the latest login that a timeout caused. They belong to whoever has emptied current.
	replacedAt time.Time
	gap        time.Duration
}

type token struct {
	text    string // empty if authentication is not enabled
	invalid atomic.Bool
	// suspect says that a call has timed out. Either etcd is slow or it has been wiped, since a wiped store does not
	// refuse an old token: it holds the call until its log has reached the index that the token names.
	suspect atomic.Bool
}

func newLogin(auth pb.AuthClient, cfg Config, accepted *atomic.Bool) *login {
	l := &login{auth: auth, username: cfg.Username, password: cfg.Password, current: make(chan *token, 1), accepted: accepted}
	l.current <- nil
	return l
}

// with makes a call with the token, and once more with a new one if that was stale.
func (l *login) with(ctx context.Context, call func(context.Context) error) (err error) {
	if l.username == "" {
		err = call(ctx)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrUserEmpty) {
			return errNeedsLogin
		}
		return err
	}
	for range 2 {
		var t *token
		t, err = l.token(ctx)
		if err != nil {
			return err
		}
		signed := ctx
		if t.text != "" {
			signed = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, t.text)
		}
		err = call(signed)
		if err == nil || errors.Is(ctx.Err(), context.Canceled) {
			break
		}
		t.recordFailure(err)
		if !isStaleToken(err) {
			break
		}
	}
	return err
}

// recordFailure updates the token after a failed call. A broken connection invalidates it, since etcd may come back without it.
func (t *token) recordFailure(err error) {
	switch {
	case isStaleToken(err) || isDisconnection(err):
		t.invalid.Store(true)
	case isTimeout(err):
		t.suspect.Store(true)
	}
}

// mayReplaceSuspect reports whether a suspect token may be replaced now, and if so starts the next gap.
func (l *login) mayReplaceSuspect() bool {
	switch since := time.Since(l.replacedAt); {
	case since < l.gap:
		return false
	case since > 2*lastLoginGap:
		l.gap = firstLoginGap
	default:
		l.gap = min(2*l.gap, lastLoginGap)
	}
	l.replacedAt = time.Now()
	return true
}

func (l *login) token(ctx context.Context) (*token, error) {
	var t *token
	select {
	case t = <-l.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { l.current <- t }()
	if t != nil && !t.invalid.Load() && (!t.suspect.Load() || !l.mayReplaceSuspect()) {
		return t, nil
	}
	reply, err := l.auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: l.username, Password: l.password})
	switch kind := rpctypes.Error(err); {
	case errors.Is(kind, rpctypes.ErrAuthFailed):
		return nil, fmt.Errorf("user %q: %w", l.username, kind)
	case err != nil && !errors.Is(kind, rpctypes.ErrAuthNotEnabled):
		if t != nil {
			t.recordFailure(err) // after a timeout, the old token serves until the gap ends
		}
		return nil, err
	}
	t = &token{text: reply.GetToken()}
	l.accepted.Store(t.text != "")
	return t, nil
}

// isStaleToken recognises a token that has expired, that a restart has lost, that predates a change of
// permissions, or that is missing because authentication has only just been enabled.
func isStaleToken(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrUserEmpty) ||
		errors.Is(err, rpctypes.ErrAuthOldRevision) || strings.Contains(err.Error(), "revision in header is old") // as etcd 3.4 says it
}
