//go:build cgo

package main

import (
	"context"
	"strings"
)

// rewordings are pairs: a phrase of Ferry's errors that names a part of the Go API, and what it is in C and Python.
// The first that matches is used. Each has some of its sentence, so that it is unlikely to be in a user's name or path.
var rewordings = []string{
	context.DeadlineExceeded.Error(), "timed out",
	context.Canceled.Error(), "cancelled",

	"Config.PeerTimeout is", "peer_timeout is",
	"Config.Timeout is", "timeout is",
	"Config.Secret or Config.TLS; without them", "FERRY_SECRET; without it",
	"share Config.SocketDir", "share FERRY_SOCKET_DIR",
	"Config.SocketDir: ", "", // settings.Blame names the variable
	"Config.SocketDir", "FERRY_SOCKET_DIR",

	"ShareOptions.Access is", "access is",
	"must be Read, Write or both", "must be READ, WRITE or both",
	"which needs Read access", "which needs READ access",
	"the TTL is", "ttl is",
	"is not Mappable", "is not mappable",
	"in no Mappable share", "in no mappable share",
	"so Mappable needs Read access", "so mappable needs READ access",
	"regions from Alloc can", "regions from ferry_alloc, in C, can",

	"attach a *file.File", "open a file",
	"attach a *s3.Object", "open an object",
	"attach a *azure.Blob", "open an object",
	"attach a *cuda.Memory", "register GPU memory",
	"which Agent.Register takes", "which must be registered as host memory",
	"opened without Options.Write", "not opened for writing",
	"Config.PartSize is", "part_size is",
	"Config.Concurrency is", "concurrency is",
	"Config.Endpoint must", "endpoint must",
}

var reworder = strings.NewReplacer(rewordings...)

// errorText is the text of an error for a caller of this library, or "" for nil.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return reworder.Replace(err.Error())
}
