package ucp

// This file mirrors ucp.h. Each struct begins with a mask of the fields that are set, so a prefix of it will do.

const (
	paramFeatures, paramWorkersShared    = 1 << 0, 1 << 5
	featureTag, featureWakeup            = 1 << 0, 1 << 4
	workerParamThreadMode                = 1 << 0
	threadModeSerialized                 = 1
	epParamAddress, epParamErrorMode     = 1 << 0, 1 << 1
	epParamErrorHandler                  = 1 << 2
	errorModePeer                        = 1
	mapAddress, mapLength, mapMemoryType = 1 << 0, 1 << 1, 1 << 4
	opFlags, opMemoryType, opMemh        = 1 << 4, 1 << 6, 1 << 8
	closeForce                           = 1 << 0
	memoryTypeHost                       = 0
	printConfig                          = 1 << 0
	asyncModeThread                      = 1
	eventRead, eventError                = 1 << 0, 1 << 2
)

// A status is a ucs_status_t.
type status int8

const (
	statusOK       status = 0
	statusNoDevice status = -14
	statusBusy     status = -15
	statusLast     status = -100
)

type contextParams struct {
	fieldMask, features uint64
	_                   [4]uint64
	mtWorkersShared     int32
}

type workerParams struct {
	fieldMask  uint64
	threadMode uint32
}

type epParams struct {
	fieldMask uint64
	address   *byte
	errMode   uint32
	onError   uintptr `c:"err_handler.cb"`
	argument  *status `c:"err_handler.arg"`
}

type mapParams struct {
	fieldMask       uint64
	address, length uintptr
	_               [2]uint32
	memoryType      uint32
}

type requestParams struct {
	opAttrMask, flags uint32
	_                 [5]uintptr
	memoryType        uint32
	_                 uintptr
	memh              uintptr
	_                 [8]uintptr // for later versions' fields, in case one is read without its bit
}

type tagInfo struct {
	senderTag uint64
	length    uintptr
}
