//go:build !linux

package doctor

func isTmpfs(string) bool { return false }

func processRefusesHugePages() bool { return false }

func mayLock(int) bool { return true }
