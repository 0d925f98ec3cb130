package cufile

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/abitest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) {
	leaktest.Foreign = regexp.MustCompile(`cufile\.log`)
	leaktest.Main(m)
}

func toolkit(t *testing.T) string {
	if os.Getenv("FERRY_TEST_CUFILE") == "" {
		Lacks(t, "FERRY_TEST_CUFILE", errors.New("run the tests by .ci/cuda"))
	}
	return os.Getenv("FERRY_TEST_CUFILE")
}

// The functions' parameters are checked by the fake, which is built with the same header.
func TestTheBindingAgreesWithTheHeader(t *testing.T) {
	var claims abitest.Claims
	for name, value := range map[string]any{
		"CU_FILE_DRIVER_NOT_INITIALIZED": DriverNotInitialized, "CU_FILE_PLATFORM_NOT_SUPPORTED": PlatformNotSupported,
		"CU_FILE_IO_NOT_SUPPORTED": IONotSupported, "CU_FILE_DEVICE_NOT_SUPPORTED": DeviceNotSupported,
		"CU_FILE_CUDA_DRIVER_ERROR": CUDADriverError, "CU_FILE_INVALID_FILE_TYPE": InvalidFileType,
		"CU_FILE_MEMORY_ALREADY_REGISTERED": MemoryAlreadyRegistered, "CU_FILE_INTERNAL_ERROR": InternalError,
		"CU_FILE_NVFS_SETUP_ERROR": SetUpError, "CU_FILE_GPU_MEMORY_PINNING_FAILED": PinningFailed,

		"CU_FILE_LUSTRE_SUPPORTED": lustreBit, "CU_FILE_NFS_SUPPORTED": nfsBit, "CU_FILE_NVME_SUPPORTED": nvmeBit,
		"CU_FILE_NVMEOF_SUPPORTED": nvmeOFBit, "CU_FILE_NVME_P2P_SUPPORTED": p2pBit,
		"CU_FILE_ALLOW_COMPAT_MODE": allowCompatBit, "CUFILE_PARAM_FORCE_COMPAT_MODE": parameterForceCompat,

		"CU_FILE_HANDLE_TYPE_OPAQUE_FD": handleTypeFD, "CUFILE_BATCH": modeBatch, "CUFILE_READ": opRead, "CUFILE_WRITE": opWrite,
		"CUFILE_WAITING": statusWaiting, "CUFILE_PENDING": statusPending, "CUFILE_INVALID": statusInvalid,
		"CUFILE_CANCELED": statusCanceled, "CUFILE_COMPLETE": statusComplete, "CUFILE_FAILED": statusFailed,
	} {
		claims.Equal(name, value)
	}
	claims.Struct("CUfileError_t", result{})
	claims.Struct("CUfileDescr_t", descriptor{})
	claims.Struct("CUfileDrvProps_t", properties{})
	claims.Struct("CUfileIOParams_t", ioParams{})
	claims.Struct("CUfileIOEvents_t", ioEvent{})
	claims.Check(t, []string{"cufile.h"}, "-isystem", toolkit(t)+"/include", "-isystem", os.Getenv("FERRY_TEST_CUDA_INCLUDE"))
}

func TestNVIDIAsLibraryHasTheSymbolsAndRefusesAHostWithNoDriver(t *testing.T) {
	library := toolkit(t) + "/lib/libcufile.so.0"
	if _, err := os.Stat("/proc/driver/nvidia"); err == nil {
		t.Skip("this host has a driver")
	}
	t.Chdir(t.TempDir()) // for its log
	d := Must(load(library))
	if d.useCount == 0 || d.parameterBool == 0 || d.isInUse() {
		t.Fatalf("got %+v", d)
	}
	if err := d.call("cuFileDriverOpen"); CodeOf(err) != SetUpError {
		t.Fatalf("got %v", err)
	}
	defer func(old string) { modulesFile = old }(modulesFile)
	for file, want := range map[string]string{os.DevNull: "NVIDIA driver", "absent": "never returns", t.TempDir(): "never returns"} {
		modulesFile = file
		WantError(t, ErrOf(open(library)), nil, want)
	}
}

func TestOnlyListedStorageIsTrusted(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"proc/self/mountinfo": `1 0 259:1 / /a rw shared:1 - ext4 /dev/nvme0n1p1 rw,data=ordered
2 0 259:0 / /b rw - ext4 /dev/nvme0n1 rw
3 0 259:2 / /with\040space rw - xfs /dev/nvme1n1 rw
4 0 9:0 / /d rw - xfs /dev/md0 rw
5 0 9:1 / /e rw - xfs /dev/md1 rw
6 0 8:0 / /f rw - xfs /dev/sda rw
7 0 0:50 / /g rw - nfs4 host:/ rw,proto=rdma
8 0 0:51 / /h rw - nfs host:/ rw,proto=tcp
9 0 0:52 / /i rw - lustre host:/fs rw
10 0 0:53 / /j rw - wekafs fs rw
11 0 0:54 / /k rw - overlay overlay rw
12 0 259:3 / /l rw - xfs /dev/nvme2n1 rw
13 0 0:55 / /m rw - beegfs beegfs_nodev rw
`,
		"disks/nvme0n1/device/transport": "pcie\n", "disks/nvme0n1/nvme0n1p1/partition": "1\n",
		"disks/nvme1n1/device/nvme1/transport": "rdma\n", "disks/nvme2n1/device/transport": "tcp\n",
		"disks/md0/md/level": "raid0\n", "disks/md1/md/level": "raid1\n", "disks/sda/size": "1\n",
	} {
		Check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		Check(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	for link, disk := range map[string]string{
		"sys/dev/block/259:0": "nvme0n1", "sys/dev/block/259:1": "nvme0n1/nvme0n1p1", "sys/dev/block/259:2": "nvme1n1", "sys/dev/block/259:3": "nvme2n1",
		"sys/dev/block/9:0": "md0", "sys/dev/block/9:1": "md1", "sys/dev/block/8:0": "sda",
		"disks/md0/slaves/nvme0n1": "nvme0n1", "disks/md1/slaves/nvme0n1": "nvme0n1",
	} {
		Check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, link)), 0o700))
		Check(t, os.Symlink(filepath.Join(root, "disks", disk), filepath.Join(root, link)))
	}

	const all = 1<<13 - 1
	for _, c := range []struct {
		device         string
		status         uint32
		isDisk, strict bool
		why            string
	}{
		{device: "259:1", status: 1 << nvmeBit},
		{device: "259:1", status: 1 << p2pBit},
		{device: "259:1", status: 1 << nvmeOFBit, why: "nvme0n1, which"},
		{device: "259:0", status: all, why: "data=ordered"},
		{device: "259:0", status: all, isDisk: true},
		{device: "259:2", status: 1 << nvmeOFBit},
		{device: "259:2", status: 1 << nvmeBit, why: "nvme1n1"},
		{device: "259:3", status: all, why: "nvme2n1"},
		{device: "9:0", status: 1 << nvmeBit},
		{device: "9:0", status: 1 << p2pBit, why: "nvme0n1"},
		{device: "9:1", status: all, why: "md1"},
		{device: "8:0", status: all, why: "sda"},
		{device: "8:0", status: all, strict: true},
		{device: "8:16", status: all, isDisk: true, why: "sysfs"},
		{device: "0:50", status: 1 << nfsBit},
		{device: "0:50", status: 1 << nvmeBit, why: "nfs4"},
		{device: "0:51", status: all, why: "nfs"},
		{device: "0:52", status: 1 << lustreBit},
		{device: "0:53", status: all, strict: true, why: "wekafs"},
		{device: "0:55", status: all, why: "always use compatibility mode on beegfs"},
		{device: "0:54", status: all, why: "overlay"},
		{device: "0:99", status: all, why: "compatibility mode"},
	} {
		q := question{properties{Status: c.status, Control: 1 << allowCompatBit}, c.device, c.isDisk}
		if c.strict {
			q.Control = 0
		}
		if err := q.ask(root); (err == nil) != (c.why == "") || (err != nil && !strings.Contains(err.Error(), c.why)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
