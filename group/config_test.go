package group

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestARankCannotDoWithoutListening(t *testing.T) {
	WantError(t, ErrOf(Join(Context(t), Config{Size: 1, Agent: ferry.Config{Listen: "none"}})), ferry.ErrRange, "every rank must listen")
}
