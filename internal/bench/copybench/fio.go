package copybench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// These are store/file's: the active requests share queueDepth, but each has at
// least leastDepth.
const queueDepth, leastDepth = 128, 32

// longestFioSpan is how long fio may move nothing.
const longestFioSpan = 30 * time.Second

func findFio() error {
	if _, err := exec.LookPath("fio"); err != nil {
		return fmt.Errorf("--baseline with files needs fio: %w", err)
	}
	return nil
}

// fio does to the same files what Ferry has just done, for as long. It needs longer if a stall takes all of that time.
func (f *Files) fio(ctx context.Context, t baselineRound) (cost, error) {
	for span := max(t.took, roundTime); ; span *= 4 {
		switch speed, err := f.fioSpeed(ctx, f.fioFlags(t, span)); {
		case err != nil:
			return cost{}, err
		case speed > 0:
			return cost{wall: float64(t.Shape.bytes()) / speed * 1e9}, nil
		case span >= longestFioSpan:
			return cost{}, fmt.Errorf("fio moved nothing in %v", span)
		}
	}
}

// fioSpeed returns bytes per second.
func (f *Files) fioSpeed(ctx context.Context, flags []string) (float64, error) {
	command := exec.CommandContext(ctx, "fio", flags...)
	for _, d := range f.files {
		command.ExtraFiles = append(command.ExtraFiles, d.plain)
	}
	if f.config.Memory != "register" {
		command.Env = append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1") // huge pages for fio too
	}
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	warnings, report, _ := strings.Cut(string(output), "{")
	if err != nil {
		return 0, fmt.Errorf("fio: %w: %s", err, strings.TrimSpace(stderr.String()+warnings))
	}
	type rate struct {
		BytesPerSecond float64 `json:"bw_bytes"`
	}
	var result struct{ Jobs [1]struct{ Read, Write rate } }
	if err := json.NewDecoder(strings.NewReader("{" + report)).Decode(&result); err != nil {
		return 0, fmt.Errorf("reading fio's report: %w", err)
	}
	return result.Jobs[0].Read.BytesPerSecond + result.Jobs[0].Write.BytesPerSecond, nil
}

func (f *Files) fioFlags(t baselineRound, span time.Duration) []string {
	c, block := f.config, t.Shape.Block
	// fio gives colons and dollar signs in a name meanings of its own, so it is handed descriptors.
	var names []string
	for i := range f.files {
		names = append(names, strconv.Itoa(3+i))
	}
	// Scattering jobs range over everything. Hot ones each loop over their own
	// range, if there are enough blocks.
	pattern, blocks, stride := "rand", f.inEach(t.PoolBlocks), 0
	if !c.scatters() {
		stride = f.inEach(t.Shape.Batch*c.inFlight()) / int(c.Threads)
		pattern, blocks = "", max(stride, 1)
	}
	depth, direct := min(t.Shape.Batch*int(c.Depth), max(queueDepth, leastDepth*int(c.Depth))), 0
	if f.Direct {
		direct = 1
	}
	// It first runs as long again untimed, so that it does not pay for starting up and faulting its buffers in.
	runtime := fmt.Sprintf("%dms", span.Milliseconds())
	flags := []string{
		"--name=baseline", "--output-format=json", "--group_reporting", "--thread",
		"--ioengine=io_uring", "--registerfiles", "--allow_file_create=0",
		"--directory=/proc/self/fd", "--filename=" + strings.Join(names, ":"),
		"--rw=" + pattern + strings.ToLower(c.Op),
		// Nothing that costs time and that Ferry does not do either.
		"--invalidate=0", "--norandommap", "--scramble_buffers=0", "--disk_util=0",
		"--disable_lat=1", "--disable_clat=1", "--disable_slat=1", "--disable_bw_measurement=1",
		"--time_based", "--iodepth_batch_complete_min=1",
	}
	for name, value := range map[string]any{
		"bs": block, "direct": direct, "numjobs": c.Threads, "randseed": uint32(t.Seed),
		"size": blocks * block * len(f.files), "offset_increment": stride * block,
		"iodepth": depth, "iodepth_batch_submit": depth, "iodepth_batch_complete_max": depth,
		"iomem_align": os.Getpagesize(), // as the pool is; otherwise copies from the page cache can be far slower
		"ramp_time":   runtime, "runtime": runtime,
	} {
		flags = append(flags, fmt.Sprintf("--%s=%v", name, value))
	}
	if !c.writes() {
		flags = append(flags, "--readonly")
	}
	return flags
}
