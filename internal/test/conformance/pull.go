package conformance

import (
	"errors"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// WantPulls writes and reads a share of scattered blocks, on a harness of exposed regions. Neither may be copied.
func (p *Pair) WantPulls(t *testing.T) {
	const size = 2 << 20
	theirs, source, back := p.theirs(make([]byte, size)), p.mine(Noise(1, size)), p.mine(make([]byte, size))
	share, remote := p.Share(theirs.scatter(4096))
	write := p.Start(remote.All(), source.scatter(8192), "written")
	p.WantNotification("written")
	Check(t, errors.Join(write.Wait(), write.Fallback(), share.Fallback()))
	read := p.Start(back.All(), remote.All(), "")
	Check(t, errors.Join(read.Wait(), read.Fallback()))
	WantBytes(t, back.content(), Noise(1, size))
}
