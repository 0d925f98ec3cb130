package etcd

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

type countedAuth struct {
	pb.AuthClient
	logins int
}

func (a *countedAuth) Authenticate(context.Context, *pb.AuthenticateRequest, ...grpc.CallOption) (*pb.AuthenticateResponse, error) {
	a.logins++
	return &pb.AuthenticateResponse{Token: "token"}, nil
}

func TestOnlyARefusalOrTimeoutsInARowCostALogin(t *testing.T) {
	timeout := context.DeadlineExceeded
	for name, c := range map[string]struct {
		results []error
		logins  int
	}{
		"timeouts between answers": {slices.Repeat([]error{timeout, nil}, 20), 1},
		"no leader":                {slices.Repeat([]error{rpctypes.ErrGRPCNoLeader}, 20), 1},
		"only timeouts":            {slices.Repeat([]error{timeout}, 2+4+8+16+16), 5},
		"an answer ends back-off":  {[]error{timeout, timeout, nil, timeout, timeout, nil}, 3},
		"a refusal":                {[]error{rpctypes.ErrGRPCInvalidAuthToken, nil}, 2},
	} {
		auth := new(countedAuth)
		l := newLogin(auth, Config{Username: "user"}, new(atomic.Bool))
		for len(c.results) > 0 {
			_ = l.with(t.Context(), func(context.Context) (err error) {
				err, c.results = c.results[0], c.results[1:]
				return err
			})
		}
		if auth.logins != c.logins {
			t.Errorf("%s: %d logins, want %d", name, auth.logins, c.logins)
		}
	}
}
