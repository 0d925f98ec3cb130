package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

const (
	hugePageSettings = "/sys/kernel/mm/transparent_hugepage/"
	// maxHugePage leaves out the 512 MiB ones of some arm64 kernels, which could exhaust a container.
	maxHugePage  = 32 << 20
	maxHugePause = 100 * time.Millisecond
)

func (ch *checker) hugePages(context.Context) Result {
	page, err := strconv.Atoi(hugePageSetting("hpage_pmd_size"))
	if err != nil {
		page = 2 << 20
	}
	if page > maxHugePage {
		return skipped("a huge page has " + humanize.IBytes(uint64(page)) + " here, which is too much to try")
	}
	size := 4 * page
	huge, err := hugeBytesOfAlloc(size)
	switch {
	case err != nil:
		return warning(err, "Mount /proc, and leave the process some memory to spare.")
	case huge > 0:
		return works("%s of %s from Alloc is on huge pages", humanize.IBytes(uint64(min(huge, size))), humanize.IBytes(uint64(size)))
	}
	why, remedy := whyNoHugePages(hugePageSetting("enabled"))
	return warning(errors.New("memory from Alloc got no huge pages: "+why), remedy)
}

func whyNoHugePages(mode string) (why, remedy string) {
	switch {
	case processRefusesHugePages():
		return "they are disabled for this process", "Stop whatever starts it from setting PR_SET_THP_DISABLE."
	case mode == "":
		return "there is no " + hugePageSettings, "Use a kernel that has CONFIG_TRANSPARENT_HUGEPAGE."
	case strings.Contains(mode, "[never]"):
		return "they are disabled on this host", "On the host, write madvise to " + hugePageSettings + "enabled."
	}
	return "the kernel had none to give, is older than 6.1, or refused madvise",
		"On the host, write advise to " + hugePageSettings + "shmem_enabled, or 1 to /proc/sys/vm/compact_memory."
}

func hugePageSetting(name string) string {
	value, _ := os.ReadFile(hugePageSettings + name)
	return strings.TrimSpace(string(value))
}

// hugeBytesOfAlloc touches new memory, and asks the kernel what it has put there.
func hugeBytesOfAlloc(size int) (int, error) {
	agent, err := ferry.NewAgent(agentName, ferry.Config{})
	if err != nil {
		return 0, err
	}
	defer agent.Close()
	region, err := agent.Alloc(int64(size))
	if err != nil {
		return 0, err
	}
	// Most systems leave it to Ferry to make them, a moment after the first touch.
	for pause := time.Millisecond; ; pause *= 2 {
		poison(region.Bytes())
		if huge, err := hugeBytesAt(hostmem.Address(region.Bytes())); err != nil || huge >= size || pause > maxHugePause {
			return huge, err
		}
		time.Sleep(pause)
	}
}

func hugeBytesAt(address uintptr) (huge int, _ error) {
	mappings, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return 0, err
	}
	inside := false
	for line := range strings.Lines(string(mappings)) {
		var start, end uintptr
		var field string
		var kib int
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			inside = start <= address && address < end
		} else if _, err := fmt.Sscan(line, &field, &kib); err == nil && inside && (field == "AnonHugePages:" || field == "ShmemPmdMapped:") {
			huge += kib << 10
		}
	}
	return huge, nil
}
