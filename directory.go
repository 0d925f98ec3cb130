package ferry

import (
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// A Directory lets agents find each other by name. Package etcd has one, and no other package can.
type Directory interface {
	directoryHook
}

type directoryHook = hook.Holder[directory.Directory]
