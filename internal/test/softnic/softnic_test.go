package softnic_test

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestContract(t *testing.T) {
	nictest.Run(t, func(*testing.T) (a, b nic.Device) {
		var network softnic.Network
		return network.NewDevice(softnic.Options{}), network.NewDevice(softnic.Options{KeySize: 200})
	})
}
