// Package memfd makes files of memory that other processes can map, and passes them on. It needs Linux.
package memfd
