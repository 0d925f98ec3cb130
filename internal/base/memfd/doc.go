// Package memfd makes files of memory that other processes can map, and passes them on. Making them needs Linux.
package memfd
