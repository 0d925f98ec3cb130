// Package stores has one store of each kind, written as a third party would write it.
package stores

import "os"

// A Disk is a plain store. It gets ReadAt, WriteAt and Close from the file.
type Disk struct {
	*os.File
	Length int64
}

func (d *Disk) Size() int64 { return d.Length }
