package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferry-xfer/ferry/internal/errs"
)

// forever is the patience of a call that only its context ends.
const forever time.Duration = 0

const (
	firstPause = 20 * time.Millisecond
	lastPause  = time.Second
)

var errNoAnswer = errors.New("no answer")

// retry makes a call until it succeeds or is denied, or until the patience or the context runs out. The call
// must be safe to repeat, since one that failed may have taken effect.
func (s *store) retry(ctx context.Context, patience time.Duration, call func(context.Context) error) error {
	return s.retryUnless(ctx, patience, isDenied, call)
}

func (s *store) retryUnless(ctx context.Context, patience time.Duration, denied func(error) bool, call func(context.Context) error) error {
	patient := ctx
	if patience != forever {
		var cancel context.CancelFunc
		patient, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	// The first try is short, so that one member that hangs leaves time to ask another.
	limit := min(s.config.Timeout, s.config.Lease) / 3
	var cause error
	for pause := firstPause; patient.Err() == nil; pause = min(2*pause, lastPause) {
		err := s.try(patient, limit, call)
		switch {
		case err == nil:
			return nil
		case denied(err):
			return errs.New(errs.ErrDenied, "%s", describe(err))
		case !isSilence(err):
			cause = errors.New(describe(err))
		case cause == nil:
			cause = errNoAnswer
			fallthrough
		default:
			limit = min(2*limit, max(s.config.Timeout, s.config.Lease))
		}
		sleep(patient, jittered(pause))
	}
	switch err := s.ended(ctx); {
	case ctx.Err() == nil:
		return fmt.Errorf("it could not be reached for %v: %w", patience, cmp.Or(cause, errNoAnswer))
	case cause == nil || errors.Is(err, errClosed):
		return err
	default:
		return fmt.Errorf("%w, and etcd could not be reached: %w", err, cause)
	}
}

func (s *store) try(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	// A member without a leader would otherwise hold calls, and keep watches open with nothing to say.
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), limit)
	defer cancel()
	return s.login.with(ctx, call)
}

func isDenied(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrAuthFailed) || errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, errNeedsLogin)
}

// isDeniedOrUntrusted goes by the text, which is all that gRPC keeps of a failed handshake.
func isDeniedOrUntrusted(err error) bool {
	text := err.Error()
	return isDenied(err) || strings.Contains(text, "tls: ") && strings.Contains(text, "certificate")
}

func isSilence(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || code == codes.DeadlineExceeded || code == codes.Canceled
}

// describe takes gRPC's wrapping off an error.
func describe(err error) string {
	text := status.Convert(err).Message()
	if inner, ok := strings.CutPrefix(text, "connection error: desc = "); ok {
		text = strings.TrimPrefix(strings.Trim(inner, `"`), "transport: ")
	}
	if strings.Contains(text, "server preface") && !strings.Contains(text, "tls: ") {
		text += " (is it etcd, and does it expect TLS?)"
	}
	return text
}

// jittered returns between half of d and all of it, so that agents which failed together do not return together.
func jittered(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// sleep reports whether the context is still good.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
