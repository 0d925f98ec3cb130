package cufile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// This file finds out whether cuFile would use POSIX calls for a file. In compatibility mode, which is its default, it
// does so without telling. So a file passes only if it lies on storage that NVIDIA's manuals list, whose driver is ready.

// The bits of the properties' Status and Control.
const (
	lustreBit = 0
	nfsBit    = 2
	nvmeBit   = 4
	nvmeOFBit = 5
	p2pBit    = 11

	allowCompatBit = 1
)

const parameterForceCompat = 2

type properties struct {
	_              [24]byte
	Status         uint32 `c:"nvfs.dstatusflags"`
	Control        uint32 `c:"nvfs.dcontrolflags"`
	_              [4]uint32
	MaxBatchIoSize uint32
	_              uint32
}

func (p properties) has(bit int) bool { return p.Status&(1<<bit) != 0 }

func (d *Driver) properties() (properties, error) {
	var padded struct {
		properties
		_ [256]byte // for the fields of a later library
	}
	err := d.call("cuFileDriverGetProperties", uintptr(unsafe.Pointer(&padded)))
	return padded.properties, err
}

func (d *Driver) forcesCompatibilityMode() (forced bool) {
	if d.parameterBool != 0 {
		purego.SyscallN(d.parameterBool, parameterForceCompat, uintptr(unsafe.Pointer(&forced)))
	}
	return forced
}

// A Support is what storage cuFile serves.
type Support struct{ properties }

// Support returns an error if cuFile would pass every file's bytes through host memory.
func (d *Driver) Support() (Support, error) {
	if !AcceptCompatibilityMode && d.forcesCompatibilityMode() { // first, since asking for the properties would then add to the log
		return Support{}, errors.New("cuFile is set to force compatibility mode")
	}
	p, err := d.properties()
	if err == nil && !AcceptCompatibilityMode && p.Status == 0 {
		err = errors.New("cuFile is in compatibility mode, since neither nvidia-fs nor PCI P2PDMA serves any storage")
	}
	return Support{p}, err
}

// Check returns why cuFile's batches might pass a file's bytes through host memory, or nil.
func (s Support) Check(stat *unix.Stat_t) error {
	if AcceptCompatibilityMode {
		return nil
	}
	q := question{properties: s.properties, isDisk: stat.Mode&unix.S_IFMT == unix.S_IFBLK}
	device := stat.Dev
	if q.isDisk {
		device = stat.Rdev
	}
	q.device = fmt.Sprintf("%d:%d", unix.Major(uint64(device)), unix.Minor(uint64(device))) //nolint:unconvert,nolintlint // it is narrower on macOS
	known, ok := answers.Load(q)
	if !ok || time.Since(known.(answer).at) > answerLife {
		known = answer{q.ask("/"), time.Now()}
		answers.Store(q, known)
	}
	return known.(answer).err
}

// A question is about a file system or a block device.
type question struct {
	properties
	device string // MAJOR:MINOR
	isDisk bool
}

type answer struct {
	err error
	at  time.Time
}

// answers spare each of many small files a reading of the mount table.
var answers sync.Map

const answerLife = 10 * time.Second

// ask looks at proc and sys under root.
func (q question) ask(root string) error {
	var kind string
	var options []string
	if !q.isDisk {
		kind, options = mountOf(root, q.device)
	}
	switch {
	case kind == "gpfs" || kind == "wekafs" || kind == "beegfs":
		return fmt.Errorf("cuFile's batches always use compatibility mode on %s", kind)
	case q.Control&(1<<allowCompatBit) == 0: // then it refuses the files that it cannot serve
		return nil
	case kind == "ext4" && !slices.Contains(options, "data=ordered"):
		return errors.New("cuFile needs ext4 to be mounted with data=ordered")
	case q.isDisk || kind == "ext4" || kind == "xfs":
		return q.checkDisk(filepath.Join(root, "sys/dev/block", q.device), false)
	case (kind == "nfs" || kind == "nfs4") && q.has(nfsBit) && (slices.Contains(options, "proto=rdma") || slices.Contains(options, "proto=rdma6")),
		kind == "lustre" && q.has(lustreBit):
		return nil
	}
	return fmt.Errorf("cuFile may use compatibility mode on this mount, of type %q", kind)
}

// mountOf returns a file system's type and options, or nothing.
func mountOf(root, device string) (kind string, options []string) {
	for line := range strings.Lines(read(root, "proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		if mount, system := strings.Fields(before), strings.Fields(after); len(mount) > 2 && mount[2] == device && len(system) > 1 {
			return system[0], strings.Split(system[len(system)-1], ",")
		}
	}
	return "", nil
}

// checkDisk takes a directory in sysfs. P2PDMA is counted on only for a plain NVMe disk.
func (q question) checkDisk(link string, inArray bool) error {
	disk, err := filepath.EvalSymlinks(link)
	if err != nil {
		return errors.New("sysfs does not describe the file's disk")
	}
	if read(disk, "partition") != "" {
		disk = filepath.Dir(disk)
	}
	if members, _ := filepath.Glob(disk + "/slaves/*"); read(disk, "md/level") == "raid0" && len(members) > 0 && !inArray {
		for _, member := range members {
			if err := q.checkDisk(member, true); err != nil {
				return err
			}
		}
		return nil
	}
	paths, _ := filepath.Glob(disk + "/device/nvme*/transport") // with multipath, the device is a set of controllers
	plain := len(paths) == 0 && !inArray
	if len(paths) == 0 {
		paths = []string{disk + "/device/transport"}
	}
	for _, path := range paths {
		switch transport := read(path); {
		case transport == "pcie" && (q.has(nvmeBit) || (plain && q.has(p2pBit))), transport == "rdma" && q.has(nvmeOFBit):
		default:
			return fmt.Errorf("cuFile may use compatibility mode on %s, which is no NVMe disk that nvidia-fs or PCI P2PDMA serves", filepath.Base(disk))
		}
	}
	return nil
}

// read returns the text of a file, or nothing.
func read(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}
