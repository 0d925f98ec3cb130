// Package directory is the contract between agents and name services.
package directory

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Kind is a set of names.
type Kind string

// The kinds.
const (
	Agents Kind = "agents"
	Groups Kind = "groups" // bootstrap servers, while the ranks are joining
)

// An Entry says where to find one instance of an agent, or the bootstrap server of a group.
type Entry struct {
	Kind      Kind
	Name      string // it has passed CheckName
	Addresses []string
	Instance  wire.InstanceID
	// Key admits its holder, from any host only if the directory is private. It is nil if there is a secret or TLS, and otherwise has 32 bytes.
	Key []byte
}

// A Directory keeps entries for as long as their publishers live.
type Directory interface {
	// Private reports whether it asked for a credential when it was last reached. Otherwise anyone may read and write its keys.
	Private() bool
	// Publish fails with ErrExists if a live publisher has the name, and waits for a dead one's entry to go.
	// It gives up by itself on a directory that cannot be reached. The context governs only the call.
	//
	// Until withdraw is called, it puts the entry back whenever that is lost, and logs its failures. Withdraw
	// waits only briefly for the directory.
	Publish(ctx context.Context, e Entry, log *slog.Logger) (withdraw func(), err error)
	// Find waits until the name has an entry. If ctx ends first, the error matches the context's, and says so
	// if the directory could not be reached.
	Find(ctx context.Context, kind Kind, name string) (Entry, error)
	// IsLive waits until the entry's publisher has answered a liveness check, or the entry has gone.
	IsLive(ctx context.Context, e Entry) (bool, error)
}

// CheckName refuses a name that could be taken for a ticket or an address. Its errors do not quote the name.
func CheckName(name string) error {
	switch {
	case len(name) > wire.MaxName:
		return errs.New(errs.ErrLimit, "a name of %d bytes is longer than %d", len(name), wire.MaxName)
	case name == "" || !utf8.ValidString(name) || name != strings.TrimSpace(name) || wire.LooksLikeTicket(name) || wire.IsAddress(name):
		return errors.New("a name in a directory must be UTF-8 text with no slash and no white space at either end, and not of the form host:port")
	}
	return nil
}

// Behind returns the directory in a Config, or nil if there is none.
func Behind(holder hook.Holder[Directory]) (Directory, error) {
	switch {
	case holder == nil:
		return nil, nil
	case reflect.ValueOf(holder).IsZero():
		return nil, errors.New("Config.Directory holds one that has not been opened")
	}
	return hook.Follow(holder), nil
}
