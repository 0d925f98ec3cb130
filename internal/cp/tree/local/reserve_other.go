//go:build !linux

package local

import "os"

func reserve(*os.File, int64) {}
