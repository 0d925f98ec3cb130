package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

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
