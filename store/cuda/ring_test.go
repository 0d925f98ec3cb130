package cuda_test

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/kernel"
)

func TestAGPUWithARingMakesNoNewMapping(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	mine := s.tensor(0, make([]byte, poolSize))
	Closing(t, Must(kernel.NewRing(s.Agent, kernel.Options{})))
	wantFallback(t, w.Start(mine.All(), w.pool().All(), ""), "has a ring")
	WantBytes(t, mine.content(), Noise(1, poolSize))
}
