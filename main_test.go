package ferry_test

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

// Only the examples are here. The tests of the API are in internal/test/conformance and internal/test/e2e.
func TestMain(m *testing.M) { leaktest.Main(m) }
