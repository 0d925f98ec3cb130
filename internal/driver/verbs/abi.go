package verbs

// This file mirrors what the driver uses of <infiniband/verbs.h>, on 64-bit Linux. Structs that the library
// allocates are mirrored only as far as their last useful field.

type ibvDevice struct {
	_             [2]uintptr
	_             int32
	transportType int32
	name          [64]byte
}

type ibvContext struct {
	_           [12]uintptr
	pollCQ      uintptr `c:"ops.poll_cq"`
	reqNotifyCQ uintptr `c:"ops.req_notify_cq"`
	_           [12]uintptr
	postSend    uintptr `c:"ops.post_send"`
	postRecv    uintptr `c:"ops.post_recv"`
	_           [5]uintptr
	_           int32
	asyncFD     int32
}

type ibvCompChannel struct {
	_  uintptr
	fd int32
}

type ibvMR struct {
	_          [4]uintptr
	_          uint32
	lkey, rkey uint32
}

type ibvQP struct {
	_     [6]uintptr
	_     uint32
	qpNum uint32
}

type ibvDeviceAttr struct {
	_               [13]uint64
	_               [2]int32
	maxQPWR         int32 `c:"max_qp_wr"`
	_               uint32
	maxSGE          int32
	maxSGERead      int32 `c:"max_sge_rd"`
	_               int32
	maxCQE          int32
	_               [2]int32
	maxQPRdAtom     int32 `c:"max_qp_rd_atom"`
	_               [2]int32
	maxQPInitRdAtom int32 `c:"max_qp_init_rd_atom"`
	_               [67]byte
	physPortCnt     uint8
}

type ibvPortAttr struct {
	state       uint32
	_           uint32
	activeMTU   uint32
	gidTblLen   int32
	_           uint32
	maxMsgSz    uint32
	_           [8]byte
	pkeyTblLen  uint16
	lid         uint16
	_           [7]byte
	activeWidth uint8
	activeSpeed uint8
	_           uint8
	linkLayer   uint8
	flags       uint8
	_           uint16
}

type ibvGIDEntry struct {
	_           [0]uint64
	gid         [16]byte
	_           [2]uint32
	gidType     uint32
	ndevIfindex uint32
}

type ibvAsyncEvent struct {
	_         uintptr
	eventType uint32
}

type ibvQPCap struct {
	maxSendWR, maxRecvWR, maxSendSGE, maxRecvSGE, maxInlineData uint32
}

type ibvQPInitAttr struct {
	_              uintptr
	sendCQ, recvCQ uintptr
	_              uintptr
	cap            ibvQPCap
	qpType         uint32
	_              int32
}

type ibvAHAttr struct {
	_            [0]uint64
	dgid         [16]byte `c:"grh.dgid"`
	_            uint32
	sgidIndex    uint8 `c:"grh.sgid_index"`
	hopLimit     uint8 `c:"grh.hop_limit"`
	trafficClass uint8 `c:"grh.traffic_class"`
	_            uint8
	dlid         uint16
	sl           uint8
	_            [2]uint8
	isGlobal     bool
	portNum      uint8
}

type ibvQPAttr struct {
	qpState         uint32
	_               uint32
	pathMTU         uint32
	_               [2]uint32
	rqPSN, sqPSN    uint32
	destQPNum       uint32 `c:"dest_qp_num"`
	qpAccessFlags   uint32
	_               ibvQPCap
	ahAttr          ibvAHAttr
	_               ibvAHAttr
	pkeyIndex       uint16
	_               [4]byte
	maxRdAtomic     uint8
	maxDestRdAtomic uint8
	minRNRTimer     uint8 `c:"min_rnr_timer"`
	portNum         uint8
	timeout         uint8
	retryCnt        uint8
	rnrRetry        uint8
	_               [2]uint8
	_               uint32
}

type ibvSendWR struct {
	wrID       uint64
	next       uintptr
	sgList     uintptr
	numSGE     int32
	opcode     uint32
	sendFlags  uint32
	immData    uint32
	remoteAddr uint64 `c:"wr.rdma.remote_addr"`
	rkey       uint32 `c:"wr.rdma.rkey"`
	_          [76]byte
}

type ibvRecvWR struct {
	_    uint64
	next uintptr
	_    uintptr
	_    int32
}

type ibvWC struct {
	wrID      uint64
	status    uint32
	opcode    uint32
	vendorErr uint32
	_         uint32
	immData   uint32
	_         [20]byte
}

const (
	transportIB    = 0 // RoCE too
	transportIWARP = 1

	portInitializing = 2
	portArmed        = 3
	portActive       = 4

	linkEthernet    = 2
	portRequiresGRH = 1
	mtu256, mtu4096 = 1, 5

	accessLocalWrite      = 1
	accessRemoteWrite     = 2
	accessRemoteRead      = 4
	accessRelaxedOrdering = 1 << 20

	accessDataDirect = 1 // of <infiniband/mlx5dv.h>

	reliableConnection = 2

	stateInit           = 1
	stateReadyToReceive = 2
	stateReadyToSend    = 3

	opWrite          = 0
	opWriteImmediate = 1
	opRead           = 4

	sendSignalled = 2
	sendInline    = 8

	completedReceive = 128 // a bit of the opcode

	eventDeviceFatal = 8
	eventPortActive  = 9
	eventPortError   = 10
	eventLIDChange   = 11
	eventPKeyChange  = 12
	eventGIDChange   = 18
)

// The bits that say which fields of an ibvQPAttr count.
const (
	setState           = 1 << 0
	setAccess          = 1 << 3
	setPartition       = 1 << 4
	setPort            = 1 << 5
	setPath            = 1 << 7
	setMTU             = 1 << 8
	setTimeout         = 1 << 9
	setRetries         = 1 << 10
	setRNRRetries      = 1 << 11
	setReceivePSN      = 1 << 12
	setReadsOut        = 1 << 13
	setRNRTimer        = 1 << 15
	setSendPSN         = 1 << 16
	setReadsIn         = 1 << 17
	setDestinationPair = 1 << 20
)

// The statuses of a completion that a reliable connection can give.
const (
	statusSuccess         = 0
	statusLocalLength     = 1
	statusLocalOperation  = 2
	statusLocalProtection = 4
	statusFlushed         = 5
	statusBadResponse     = 7
	statusLocalAccess     = 8
	statusRemoteInvalid   = 9
	statusRemoteAccess    = 10
	statusRemoteOperation = 11
	statusRetriesExceeded = 12
	statusRNRExceeded     = 13
	statusFatal           = 19
	statusGeneral         = 21
)
