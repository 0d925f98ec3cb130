package handshake

import (
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestALocalKeyCountsAtEveryAddressOfItsHost(t *testing.T) {
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	network.IP("address add 10.1.0.9/24 dev cable1", "address add fd00::1/64 dev cable1 nodad", "address add fd00::9/64 dev cable1 nodad")
	listener := Must(net.Listen("tcp", ":7400"))
	defer listener.Close()
	local := Credential{Kind: Local, Key: []byte(NoSecret)}
	for _, host := range []string{"127.0.1.1", "::1", "10.1.0.1", "::ffff:10.1.0.1", "10.1.0.9", "fd00::1", "fd00::9"} {
		near, far := Must(net.Dial("tcp", net.JoinHostPort(host, "7400"))), Must(listener.Accept())
		if dialErr, acceptErr := admit(t, near, far, Policy{}, Policy{}, local); dialErr != nil || acceptErr != nil {
			t.Errorf("at %s the errors are %v and %v", host, dialErr, acceptErr)
		}
		_, _ = near.Close(), far.Close()
	}

	near, far := socketPair(t)
	dialErr, _ := admit(t, near, fakeAddrConn{far, "10.1.0.9", "10.1.0.2"}, Policy{}, Policy{}, local)
	WantError(t, dialErr, errs.ErrDenied, "set FERRY_SECRET")
}
