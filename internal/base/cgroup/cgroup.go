// Package cgroup reads the limits that Linux's control groups put on this process, as in a container or a Slurm job.
// It knows versions 1 and 2, at their usual place under /sys/fs/cgroup. Each function takes the root file system.
package cgroup

import (
	"io/fs"
	"iter"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Cores returns the CPU quota in cores, or infinity if there is none.
func Cores(root fs.FS) float64 {
	cores := math.Inf(1)
	for dir := range groups(root, "cpu") {
		if both := numbers(root, dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"); len(both) == 2 {
			cores = min(cores, float64(both[0])/float64(both[1]))
		}
	}
	return cores
}

// Memory returns the limit in bytes, or math.MaxInt64 if there is none.
func Memory(root fs.FS) int64 {
	bytes := int64(math.MaxInt64)
	for dir := range groups(root, "memory") {
		for _, limit := range numbers(root, dir, "memory.max", "memory.limit_in_bytes") {
			bytes = min(bytes, limit)
		}
	}
	return bytes
}

// groups yields the directories of the process's group and of those above it. A container may see only the topmost,
// which is then its own.
func groups(root fs.FS, controller string) iter.Seq[string] {
	return func(yield func(string) bool) {
		lines, _ := fs.ReadFile(root, "proc/self/cgroup")
		for line := range strings.Lines(string(lines)) {
			_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
			controllers, group, _ := strings.Cut(line, ":")
			mount := "sys/fs/cgroup"
			if slices.Contains(strings.Split(controllers, ","), controller) {
				mount = path.Join(mount, controller) // a link, where version 1 mounts several together
			} else if controllers != "" {
				continue
			}
			for below := ""; group != below; group, below = path.Dir(group), group {
				if !yield(path.Join(mount, group)) {
					return
				}
			}
		}
	}
}

// numbers returns the positive numbers in those of the files that exist. That leaves out "max" and -1, which mean no limit.
func numbers(root fs.FS, dir string, files ...string) (found []int64) {
	for _, file := range files {
		text, _ := fs.ReadFile(root, path.Join(dir, file))
		for field := range strings.FieldsSeq(string(text)) {
			if n, err := strconv.ParseInt(field, 10, 64); err == nil && n > 0 {
				found = append(found, n)
			}
		}
	}
	return found
}
