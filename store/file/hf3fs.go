package file

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

var errOn3FS = errors.New("the FUSE mount stands in for 3FS's user-space I/O, which Ferry lacks")

// isOn3FS reads the table of mounts, since statfs calls every FUSE file system the same.
func (h *handle) isOn3FS() bool {
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // without it, no mount is known
	return mountType(string(mounts), h.device) == "fuse.hf3fs"
}

func mountType(mounts string, device uint64) string {
	number := fmt.Sprint(unix.Major(device), ":", unix.Minor(device))
	for line := range strings.Lines(mounts) {
		mount, system, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(mount); len(fields) > 2 && fields[2] == number {
			kind, _, _ := strings.Cut(system, " ")
			return kind
		}
	}
	return ""
}
