package ofi

// This file mirrors what the driver needs of libfabric's headers. Structs grow only at their ends, so a mirror
// is a prefix if the library allocates it, and has the newest size if the driver does.

// Capabilities, access rights and the flags of operations.
const (
	fiMsg              = 1 << 1
	fiRMA              = 1 << 2
	fiRead             = 1 << 8
	fiWrite            = 1 << 9
	fiRecv             = 1 << 10
	fiTransmit         = 1 << 11
	fiRemoteRead       = 1 << 12
	fiRemoteWrite      = 1 << 13
	fiRemoteCQData     = 1 << 17
	fiMore             = 1 << 18
	fiCompletion       = 1 << 24
	fiDeliveryComplete = 1 << 28
	fiMRDMABuf         = 1 << 40
	fiHMem             = 1 << 47
	fiRemoteComm       = 1 << 52
	fiNumericHost      = 1 << 55
	fiSource           = 1 << 57
)

// What a provider may ask of its user.
const (
	fiContext2 = 1 << 52
	fiContext  = 1 << 59

	fiMRLocal     = 1 << 2
	fiMRVirtAddr  = 1 << 4
	fiMRAllocated = 1 << 5
	fiMRProvKey   = 1 << 6
	fiMREndpoint  = 1 << 9
	fiMRHMem      = 1 << 10
)

// Members of enumerations.
const (
	fiSockaddr     = 1
	fiSockaddrIn6  = 3
	fiEPRDM        = 3
	fiThreadSafe   = 1
	fiProgressAuto = 1
	fiRMEnabled    = 2
	fiCQFormatData = 3
	fiWaitNone     = 0
	fiWaitFD       = 3
	fiGetWait      = 5
	fiEnable       = 6
	fiHMemCUDA     = 1
	fiOptEndpoint  = 0
	fiBusPCI       = 1

	fiOptCUDAAPIPermitted = 10
	fiOptEFAEmulatedRead  = -0xefa<<16 + 1
	fiOptEFAEmulatedWrite = -0xefa<<16 + 2
)

// fiNotAvailable stands for a key or an address that there is not.
const fiNotAvailable = ^uint64(0)

// Errors that the driver acts on.
const (
	errAgain    errno = 11
	errNoMemory errno = 12
	errBusy     errno = 16
	errNoData   errno = 61
	errAvail    errno = 259
	errNoKey    errno = 266
)

type info struct {
	next       *info
	caps       uint64
	mode       uint64
	addrFormat uint32
	srcAddrlen uintptr
	_          uintptr
	srcAddr    *byte
	_          [2]uintptr
	txAttr     *txAttr
	rxAttr     *rxAttr
	epAttr     *epAttr
	domainAttr *domainAttr
	fabricAttr *fabricAttr
	nic        *fidNIC // or nil, as may be each of its parts
}

type fidNIC struct {
	_          fid
	deviceAttr *deviceAttr
	busAttr    *busAttr
	linkAttr   *linkAttr
}

type deviceAttr struct{ name *byte }

type busAttr struct {
	busType  uint32
	domain   uint16 `c:"attr.pci.domain_id"`
	bus      uint8  `c:"attr.pci.bus_id"`
	device   uint8  `c:"attr.pci.device_id"`
	function uint8  `c:"attr.pci.function_id"`
}

type linkAttr struct {
	_     [2]uintptr
	speed uintptr // in bits a second
}

type txAttr struct {
	_        [2]uint64
	opFlags  uint64
	_        [3]uint64
	size     uintptr
	iovLimit uintptr
}

type rxAttr struct {
	_    [6]uint64
	size uintptr
}

type epAttr struct {
	kind       uint32 `c:"type"`
	_          [2]uint32
	maxMsgSize uintptr
}

type domainAttr struct {
	_            uintptr
	name         *byte
	threading    uint32
	_            uint32
	dataProgress uint32
	resourceMgmt uint32
	avType       uint32
	mrMode       uint32
	mrKeySize    uintptr
	cqDataSize   uintptr
}

type fabricAttr struct {
	_        uintptr
	name     *byte
	provName *byte
}

// A fid begins every object.
type fid struct {
	_   [2]uintptr
	ops *fidOps
}

type fidOps struct{ _, close, bind, control uintptr }

type fidFabric struct {
	fid
	ops *fabricOps
}

type fabricOps struct{ _, domain, _, eqOpen, _, trywait uintptr }

type fidDomain struct {
	fid
	ops *domainOps
	mr  *mrOps
}

type (
	domainOps struct{ _, avOpen, cqOpen, endpoint uintptr }
	mrOps     struct{ _, _, _, regattr uintptr }
)

type fidAV struct {
	fid
	ops *avOps
}

type avOps struct{ _, insert uintptr }

type fidCQ struct {
	fid
	ops *cqOps
}

type cqOps struct{ _, read, _, readerr, _, _, _, strerror uintptr }

type fidEQ struct {
	fid
	ops *eqOps
}

type eqOps struct{ _, _, readerr uintptr }

type fidEP struct {
	fid
	ops *epOps
	cm  *cmOps
	msg *msgOps
	rma *rmaOps
}

type (
	epOps  struct{ _, _, getopt, setopt uintptr }
	cmOps  struct{ _, _, getname uintptr }
	msgOps struct{ _, _, _, recvmsg, _, _, sendmsg uintptr }
	rmaOps struct{ _, _, _, readmsg, _, _, writemsg uintptr }
)

type fidMR struct {
	fid
	memDesc uintptr
	key     uint64
}

type avAttr struct {
	kind  uint32 `c:"type"`
	count uintptr
	_     [4]uintptr
}

type cqAttr struct {
	size    uintptr
	_       uint64
	format  uint32
	waitObj uint32
	_       [3]uintptr // version 2 added the third
}

type eqAttr struct {
	_       [2]uint64
	waitObj uint32
	_       uintptr
}

type eqErrEntry struct {
	_         [3]uintptr
	err       int32
	provErrno int32
	_         [2]uintptr
}

type mrAttr struct {
	iov          *iovec `c:"mr_iov"` // or a dmabuf
	iovCount     uintptr
	access       uint64
	_            uint64
	requestedKey uint64
	_            [3]uintptr
	iface        uint32
	_            uint32
	cuda         int32      `c:"device.cuda"`
	_            [4]uintptr // what versions since 1.19 have added
}

type dmabuf struct {
	fd       int32
	offset   uint64
	len      uintptr
	baseAddr uintptr
}

type iovec struct{ iovBase, iovLen uintptr }

type rmaIov struct {
	addr uint64
	len  uintptr
	key  uint64
}

type msg struct {
	_       [3]uintptr
	addr    uint64
	context uintptr
	data    uint64
}

type msgRMA struct {
	msgIov      *iovec
	desc        *uintptr
	iovCount    uintptr
	addr        uint64
	rmaIov      *rmaIov
	rmaIovCount uintptr
	context     uintptr
	data        uint64
}

// A context2 is the provider's to write in, from an operation's start to its completion.
type context2 [8]uintptr

type cqEntry struct {
	opContext uintptr
	flags     uint64
	_         [2]uintptr
	data      uint64
}

type cqErrEntry struct {
	_         [7]uintptr
	err       int32
	provErrno int32
	errData   uintptr
	_         [2]uintptr // version 1.20 added the second
}
