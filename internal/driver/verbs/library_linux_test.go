package verbs

import (
	"testing"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAQueueOrAKeyIsDestroyedBeforeCloseReturns(t *testing.T) {
	if err := load(); err != nil {
		Lacks(t, "libibverbs", err)
	}
	var answers []unix.Errno
	create := function{address: purego.NewCallback(func() uintptr { return 1 })}
	answer := purego.NewCallback(func(uintptr) (result uintptr) {
		result, answers = uintptr(answers[0]), answers[1:]
		return result
	})
	closeWith := func(destroy function, results ...unix.Errno) error {
		var u cleanup
		destroy.address, answers = answer, results
		Must(u.own(&create, &destroy))
		return u.Close()
	}
	for _, destroy := range []function{destroyQP, deregMR} {
		for _, last := range []unix.Errno{0, unix.EIO} {
			if err := closeWith(destroy, unix.ETIMEDOUT, unix.ENOMEM, last); err != nil || len(answers) > 0 {
				t.Errorf("%s stopped with %v, before the answers %v", destroy.name, err, answers)
			}
		}
	}
	WantError(t, closeWith(destroyCQ, unix.EBUSY), unix.EBUSY, "ibv_destroy_cq")
}
