package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// forever is the timeout of a call that only its context ends.
const forever time.Duration = 0

const (
	firstPause = 20 * time.Millisecond
	lastPause  = time.Second
)

// A call goes to one member. It must be safe to repeat, since one that failed may have taken effect.
type call func(context.Context, *member) error

// retry sends a call to one member after another until it succeeds, is denied or finds etcd full, or until the
// timeout or the context runs out.
func (s *store) retry(ctx context.Context, timeout time.Duration, c call) error {
	return s.retryUnless(ctx, timeout, isDenied, c)
}

// retryUnless also counts it as a denial if every member has failed, and one with a final error.
func (s *store) retryUnless(ctx context.Context, timeout time.Duration, isFinal func(error) bool, c call) error {
	bounded := ctx
	if timeout != forever {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	// The first tries are short, so that a member that hangs leaves time to ask another.
	limit := min(s.config.Timeout, s.config.Lease) / 3
	failures := make(failures, len(s.members))
	for pause := firstPause; bounded.Err() == nil; pause = min(2*pause, lastPause) {
		err := s.round(bounded, limit, c, failures)
		switch {
		case err == nil:
			return nil
		case isDenied(err):
			return errs.New(errs.ErrDenied, "%s", describe(err))
		case errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace): // the whole cluster is then full until someone makes room
			return errs.New(errs.ErrLimit, "%s", describe(err))
		case slices.ContainsFunc(failures, func(err error) bool { return err != nil && isFinal(err) }):
			return errs.New(errs.ErrDenied, "%s", failures)
		}
		limit = min(2*limit, max(s.config.Timeout, defaultTimeout))
		clock.Sleep(bounded, jittered(pause))
	}
	switch err := s.ended(ctx); {
	case ctx.Err() == nil:
		return fmt.Errorf("it could not be reached for %v: %s", timeout, cmp.Or(failures.String(), noAnswer))
	case failures.String() == "" || errors.Is(err, errClosed):
		return err
	default:
		return fmt.Errorf("%w, and etcd could not be reached: %s", err, failures)
	}
}

// round asks each member once at most, and returns the last error.
func (s *store) round(ctx context.Context, limit time.Duration, c call, failures failures) (err error) {
	first := s.current.Load()
	for next := first; next < first+uint64(len(s.members)); next++ {
		i := next % uint64(len(s.members))
		err = s.members[i].try(ctx, limit, c)
		if err == nil || isDenied(err) {
			return err
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			break // which is no fault of the member's
		}
		if failures[i] == nil || !isTimeout(err) {
			failures[i] = err
		}
		s.current.CompareAndSwap(next, next+1)
		if ctx.Err() != nil {
			break
		}
	}
	return err
}

func (m *member) try(ctx context.Context, limit time.Duration, c call) error {
	// A member without a leader would otherwise hold calls, and keep watches open with nothing to say.
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), limit)
	defer cancel()
	return m.login.with(ctx, func(ctx context.Context) error { return c(ctx, m) })
}

// jittered returns between half of d and all of it, so that agents which failed together do not return together.
func jittered(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

const noAnswer = "no answer"

// failures holds the most telling error of each member, or nil for one that was not asked.
type failures []error

func (f failures) String() string {
	var texts []string
	for _, err := range f {
		if err != nil && !slices.Contains(texts, describe(err)) {
			texts = append(texts, describe(err))
		}
	}
	return strings.Join(texts, "; ")
}

func isDenied(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrAuthFailed) || errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, errNeedsLogin)
}

// isUntrusted goes by the text, which is all that gRPC keeps of a failed handshake.
func isUntrusted(err error) bool {
	return strings.Contains(err.Error(), "tls: ") && strings.Contains(err.Error(), "certificate")
}

func isTimeout(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || code == codes.DeadlineExceeded || code == codes.Canceled
}

// isDisconnection tells a connection's failure from etcd's own answers of the same code, such as that it has no leader.
func isDisconnection(err error) bool {
	_, answered := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err))
	return !answered && status.Code(err) == codes.Unavailable
}

// describe takes gRPC's wrapping off an error.
func describe(err error) string {
	if isTimeout(err) {
		return noAnswer
	}
	text := status.Convert(err).Message()
	if inner, ok := strings.CutPrefix(text, "connection error: desc = "); ok {
		text = strings.TrimPrefix(strings.Trim(inner, `"`), "transport: ")
	}
	if strings.Contains(text, "server preface") && !strings.Contains(text, "tls: ") {
		text += " (is it etcd, and does it expect TLS?)"
	}
	return strings.TrimPrefix(text, "Error while dialing: ")
}
