package group

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestARankCannotDoWithoutListening(t *testing.T) {
	WantError(t, ErrOf(Join(Context(t), Config{Size: 1, Agent: ferry.Config{Listen: "none"}})), ferry.ErrRange, "every rank must listen")
}

func TestThePeerTimeoutComesFromTheEnvironment(t *testing.T) {
	t.Setenv("FERRY_RANK", "0")
	t.Setenv("FERRY_SIZE", "1")
	t.Setenv("FERRY_PEER_TIMEOUT", "30")
	if got := Must(FromEnv()).Agent.PeerTimeout; got != 30*time.Second {
		t.Errorf("got %v", got)
	}
	t.Setenv("FERRY_PEER_TIMEOUT", "soon")
	WantError(t, ErrOf(FromEnv()), ferry.ErrRange, `FERRY_PEER_TIMEOUT="soon" is not a time`)
}
