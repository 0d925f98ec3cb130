package cuda

import (
	"cmp"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

// A Device describes a GPU.
type Device struct {
	// Ordinal is what [Alloc] takes. It counts the devices that CUDA_VISIBLE_DEVICES leaves, as PyTorch does.
	Ordinal int
	Name    string
	// BusID is the address on the PCI bus.
	BusID string
	// Size is the bytes of memory, used or not.
	Size int64
}

// Devices lists the GPUs that this process may use, or says why there are none. It makes no context on them.
func Devices() ([]Device, error) {
	devices, err := listDevices()
	if err != nil {
		return nil, fmt.Errorf("list GPUs: %w", err)
	}
	return devices, nil
}

func listDevices() ([]Device, error) {
	driver, err := cu.Open()
	if err != nil {
		return nil, err
	}
	count, err := driver.Count()
	if err != nil {
		return nil, err
	}
	devices := make([]Device, count)
	for ordinal := range devices {
		device, err := driver.Device(ordinal)
		if err != nil {
			return nil, err
		}
		name, nameErr := device.Name()
		busID, busErr := device.BusID()
		size, sizeErr := device.Size()
		if err := cmp.Or(nameErr, busErr, sizeErr); err != nil {
			return nil, err
		}
		devices[ordinal] = Device{ordinal, name, busID, size}
	}
	return devices, nil
}
