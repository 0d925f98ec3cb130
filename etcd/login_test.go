package etcd

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A loginLog records the second of each login, and gives that as the token.
type loginLog struct {
	pb.AuthClient
	start   time.Time
	seconds []int
	failure error
}

func (l *loginLog) Authenticate(context.Context, *pb.AuthenticateRequest, ...grpc.CallOption) (*pb.AuthenticateResponse, error) {
	second := int(time.Since(l.start) / time.Second)
	l.seconds = append(l.seconds, second)
	return &pb.AuthenticateResponse{Token: strconv.Itoa(second)}, l.failure
}

func TestWhichFailuresCostALogin(t *testing.T) {
	timeout, broken := context.DeadlineExceeded, status.Error(codes.Unavailable, "connection refused")
	repeat := func(times int, results ...error) []error { return slices.Repeat(results, times) }
	for name, c := range map[string]struct {
		results      []error // of one call a second
		loginFailure error   // of all but the first
		logins       []int
		lastToken    string
	}{
		"one timeout":           {[]error{timeout, nil, nil, nil}, nil, []int{0, 1}, "1"},
		"only timeouts":         {repeat(25, timeout), nil, []int{0, 1, 2, 4, 8, 16, 24}, "24"},
		"timeouts and answers":  {repeat(10, timeout, nil), nil, []int{0, 1, 3, 5, 9, 17}, "17"},
		"after a quiet time":    {slices.Concat(repeat(8, timeout), repeat(20, nil), repeat(3, timeout)), nil, []int{0, 1, 2, 4, 8, 29, 30}, "30"},
		"logins time out too":   {slices.Concat(repeat(1, timeout), repeat(7, nil)), timeout, []int{0, 1, 2, 4}, "0"},
		"etcd is in trouble":    {repeat(3, rpctypes.ErrGRPCNoLeader, rpctypes.ErrTimeout, rpctypes.ErrGRPCTimeout), nil, []int{0}, "0"},
		"refusals":              {repeat(3, rpctypes.ErrGRPCInvalidAuthToken), nil, []int{0, 0, 1, 1, 2, 2}, "2"},
		"broken connections":    {repeat(4, broken), nil, []int{0, 1, 2, 3}, "3"},
		"it breaks for a login": {repeat(5, timeout), broken, []int{0, 1, 2, 3, 4}, "0"},
	} {
		synctest.Test(t, func(t *testing.T) {
			log := &loginLog{start: time.Now()}
			l := newLogin(log, Config{Username: "user"}, new(atomic.Bool))
			var lastToken string
			for _, result := range c.results {
				_ = l.with(t.Context(), func(ctx context.Context) error {
					headers, _ := metadata.FromOutgoingContext(ctx)
					lastToken, log.failure = headers.Get(rpctypes.TokenFieldNameGRPC)[0], c.loginFailure
					return result
				})
				time.Sleep(time.Second)
			}
			if !slices.Equal(log.seconds, c.logins) || lastToken != c.lastToken {
				t.Errorf("%s: logins at %v and the token from %s, want %v and %s", name, log.seconds, lastToken, c.logins, c.lastToken)
			}
		})
	}
}
