package doctor

import "golang.org/x/sys/unix"

func isTmpfs(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}

func processRefusesHugePages() bool {
	disabled, _ := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	return disabled == 1
}
