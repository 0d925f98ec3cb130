package uring

// This file mirrors what is used of <linux/io_uring.h>. A test compares the two.

const (
	setupCoopTaskrun = 1 << 8
	featSingleMmap   = 1 << 0
	enterGetEvents   = 1 << 0
	opReadv          = 1
	opWritev         = 2
	offSQRing        = 0
	offSQEs          = 0x10000000
)

type params struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail uint32
		_          [4]uint32
		array      uint32
		_          [3]uint32
	}
	cq struct {
		head, tail uint32
		_          [3]uint32
		cqes       uint32
		_          [4]uint32
	}
}

type submission struct {
	opcode   uint8
	_        [3]uint8
	fd       int32
	off      uint64
	addr     uint64
	len      uint32
	_        uint32
	userData uint64
	_        [3]uint64
}

type completion struct {
	userData uint64
	res      int32
	_        uint32
}
