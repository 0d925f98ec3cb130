package results

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const nixlbenchHeading = "Block Size (B)"

var (
	// Columns are found by name, since their order has changed between versions.
	nixlbenchColumn = regexp.MustCompile(`Batch Size|\S[^()]*\([^()]*\)`)
	nixlbenchFields = map[string]string{
		nixlbenchHeading: "block_size", "Batch Size": "batch_size", "Avg Lat. (us)": "block_latency_us",
		// Where there are both, the first is only rank 0's, and the second takes its place.
		"B/W (GB/Sec)": "gbps", "Aggregate B/W (GB/Sec)": "gbps",
	}
	nixlbenchSetting = regexp.MustCompile(`\(--(\w+)=.*\)\s*:\s*(\S+)`)
	nixlbenchRow     = regexp.MustCompile(`^\d+\s+\d+(\s|$)`)
	// What srun --label and mpirun --tag-output put before each line.
	launcherTag = regexp.MustCompile(`^\s*(\d+: |\[[\d,]+\]<stdout>:)?\s*`)
)

// readNixlbench skips whatever is neither a setting, a heading nor a row, as its libraries log to the same place.
func readNixlbench(lines []string) (records []record, err error) {
	given := record{}
	var headings []string
	for i, line := range lines {
		line = launcherTag.ReplaceAllString(line, "")
		if setting := nixlbenchSetting.FindStringSubmatch(line); setting != nil && slices.Contains(settings, setting[1]) {
			given[setting[1]] = setting[2]
		}
		if at := strings.Index(line, nixlbenchHeading); at >= 0 {
			headings = nixlbenchColumn.FindAllString(line[at:], -1)
		}
		if headings == nil || !nixlbenchRow.MatchString(line) {
			continue
		}
		r, cells := maps.Clone(given), strings.Fields(line)
		for j, heading := range headings {
			if name := nixlbenchFields[heading]; name != "" && j >= len(cells) {
				return nil, fmt.Errorf("line %d: it ends before %s", i+1, heading)
			} else if name != "" {
				r[name] = cells[j]
			}
		}
		records, err = appendChecked(records, r, i+1)
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}
