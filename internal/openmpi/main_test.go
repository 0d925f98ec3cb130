package openmpi

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
