package file

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAMountIsFoundByItsDevice(t *testing.T) {
	const mounts = `22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
91 22 0:52 / /3fs/a\040-\040b rw,nosuid shared:48 master:2 - fuse.hf3fs hf3fs.stage rw,user_id=0
`
	for device, want := range map[uint64]string{unix.Mkdev(8, 1): "ext4", unix.Mkdev(0, 52): "fuse.hf3fs", unix.Mkdev(0, 5): ""} {
		if got := mountType(mounts, device); got != want {
			t.Errorf("device %#x is on %q, and not %q", device, got, want)
		}
	}
}
