package etcd

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	formatVersion = 1
	maxValue      = 16 << 10
)

// A value is an entry as etcd holds it. The kind and the name are in the key.
type value struct {
	Version   int      `json:"version"`
	Addresses []string `json:"addresses"`
	Instance  string   `json:"run"`
	Key       []byte   `json:"key,omitempty"`
	// Stamp is how often the key had been written, once its holder last wrote it. See checkLiveness.
	Stamp int64 `json:"stamp"`
}

func encode(e directory.Entry, stamp int64) string {
	text, _ := json.Marshal(value{formatVersion, e.Addresses, hex.EncodeToString(e.Instance[:]), e.Key, stamp}) // these types cannot fail
	return string(text)
}

// decode never quotes the text in an error, since it may hold a credential.
func decode(kind directory.Kind, name string, text []byte) (directory.Entry, error) {
	if len(text) > maxValue {
		return directory.Entry{}, errs.New(errs.ErrLimit, "the entry has %d bytes, and the most is %d", len(text), maxValue)
	}
	var v value
	jsonErr := json.Unmarshal(text, &v) // it reads the version even if other fields have changed their types
	instance, instanceErr := hex.DecodeString(v.Instance)
	var err error
	switch {
	case v.Version > formatVersion:
		err = fmt.Errorf("the entry has format version %d, and this Ferry reads only version %d", v.Version, formatVersion)
	case jsonErr != nil || v.Version != formatVersion:
		err = errors.New("the entry is damaged: it is not JSON in Ferry's format")
	case instanceErr != nil || len(instance) != len(wire.InstanceID{}):
		err = errors.New("the entry is damaged: it names no instance")
	case v.Key != nil && len(v.Key) != len(wire.Ticket{}.Key):
		err = errors.New("the entry is damaged: its key has the wrong length")
	case !areAddresses(v.Addresses):
		err = errors.New("the entry is damaged: its addresses are missing, too many or not host:port")
	default:
		return directory.Entry{Kind: kind, Name: name, Addresses: v.Addresses, Instance: wire.InstanceID(instance), Key: v.Key}, nil
	}
	return directory.Entry{}, err
}

func areAddresses(addresses []string) bool {
	for _, address := range addresses {
		if !wire.IsAddress(address) || strings.ContainsFunc(address, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return false
		}
	}
	return len(addresses) > 0 && len(addresses) <= wire.MaxAddresses
}
