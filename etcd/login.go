package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
)

var errNeedsLogin = errors.New("it needs a user name and a password")

// A login keeps a token, and gets another when etcd no longer takes it.
type login struct {
	auth               pb.AuthClient
	username, password string
	// current holds the token while nobody is fetching one, or nil if one is needed. Unlike a mutex, it can be
	// waited for with a context.
	current chan *string
}

func newLogin(auth pb.AuthClient, cfg Config) *login {
	l := &login{auth, cfg.Username, cfg.Password, make(chan *string, 1)}
	l.current <- nil
	return l
}

// with makes a call with the token, and once more with a new one if that was stale.
func (l *login) with(ctx context.Context, call func(context.Context) error) (err error) {
	if l.username == "" {
		if err = call(ctx); errors.Is(rpctypes.Error(err), rpctypes.ErrUserEmpty) {
			return errNeedsLogin
		}
		return err
	}
	var token *string
	for range 2 {
		if token, err = l.tokenOtherThan(ctx, token); err != nil {
			return err
		}
		signed := ctx
		if *token != "" {
			signed = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
		}
		if err = call(signed); err == nil || !isStaleToken(err) {
			break
		}
	}
	return err
}

func (l *login) tokenOtherThan(ctx context.Context, stale *string) (*string, error) {
	var token *string
	select {
	case token = <-l.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { l.current <- token }()
	if token != nil && token != stale {
		return token, nil
	}
	token = nil
	reply, err := l.auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: l.username, Password: l.password})
	switch kind := rpctypes.Error(err); {
	case errors.Is(kind, rpctypes.ErrAuthFailed):
		return nil, fmt.Errorf("user %q: %w", l.username, kind)
	case err != nil && !errors.Is(kind, rpctypes.ErrAuthNotEnabled):
		return nil, err
	}
	token = new(reply.GetToken())
	return token, nil
}

// isStaleToken recognises a token that has expired, that a restart has lost, that predates a change of
// permissions, or that is missing because authentication has only just been enabled.
func isStaleToken(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrUserEmpty) ||
		errors.Is(err, rpctypes.ErrAuthOldRevision) || strings.Contains(err.Error(), "revision in header is old") // as etcd 3.4 says it
}
