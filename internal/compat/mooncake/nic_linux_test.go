package mooncake

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestNICCarriesTransfersUntilTheBufferIsUnregistered(t *testing.T) {
	nictest.NeedNIC(t)
	settings := []string{"MC_FORCE_TCP=", "FERRY_TRANSPORT=rdma", "FERRY_RDMA_DEVICES=" + strings.Join(nictest.OneDevice(), ",")}
	owner, initiator := start(t, settings...), start(t, settings...)
	local, remote := initiator.register(make([]byte, size)), owner.register(make([]byte, size))
	served := func() (bytes uint64) {
		for _, s := range owner.agent.Totals().Served {
			bytes += s.Bytes
		}
		return bytes
	}
	for _, write := range []bool{true, false} {
		Eventually(t, "a transfer is one-sided", func() bool {
			copy(local, Noise(1, size))
			copy(remote, Noise(2, size))
			before := served()
			Check(t, initiator.result(initiator.submit(owner.name(), write, local, remote)))
			WantBytes(t, local, remote)
			return served()-before < size
		})
	}

	// The initiator still has the old table, with its keys, as one that was frozen in a transfer does.
	stale := Must(initiator.known(owner.name()).List(addr.Unified, rowsOf(remote)))
	Check(t, owner.Unregister([]uint64{rowsOf(remote)[0].Addr}))
	clear(remote)
	late := Closing(t, Must(initiator.public.Prepare(stale, Must(initiator.memory.registry.List(addr.Unified, rowsOf(local))))))
	Check(t, late.Start(Context(t), ferry.CopyOptions{}))
	WantError(t, late.Wait(), errs.ErrRevoked)
	WantBytes(t, remote, make([]byte, size))
}
