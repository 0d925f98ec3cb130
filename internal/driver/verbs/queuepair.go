package verbs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/nic"
)

const (
	// A packet is sent again after 4.096 µs << ackTimeout, so a silent peer fails the pair in about 4 s.
	ackTimeout = 17
	retries    = 6 // Soft-RoCE takes 7, the most, to mean without end
	// A peer that has no receive posted is only slow to poll, so it is tried every 0.64 ms without end.
	rnrTimer   = 12
	rnrForever = 7

	mostReads      = 128
	receivesAtOnce = 64
)

// A queuePair is a queue pair, with a completion queue and a completion channel of its own.
type queuePair struct {
	cleanup
	device          *device
	port            *port // as it was when the pair was made
	operations      ibvContext
	channel, cq, qp uintptr
	local           address
	connected       bool

	receives []ibvRecvWR // one chain. They have no memory, as a signal uses one up only to carry its number
	consumed int         // receives that have yet to be posted again

	// What a call refers to lives here, or each call would allocate it.
	args             [3]uintptr
	rejected         uintptr
	eventCQ, eventOf uintptr
}

func newQueuePair(d *device, wake chan<- struct{}) (*queuePair, error) {
	p := &queuePair{device: d, port: d.port.Load(), operations: *at[ibvContext](d.context)}
	err := p.open(func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	})
	if err != nil {
		_ = p.Close()
		if errors.Is(err, unix.ENOMEM) {
			err = fmt.Errorf("%w (queues count against the locked-memory limit, ulimit -l)", err)
		}
		return nil, err
	}
	return p, nil
}

func (p *queuePair) open(wake func()) (err error) {
	d, depth := p.device, p.device.qpSize.depth
	p.channel, err = p.own(&createCompChannel, &destroyCompChannel, d.context)
	if err != nil {
		return err
	}
	// There is room for every send and every receive, as a failure flushes them all.
	p.cq, err = p.own(&createCQ, &destroyCQ, d.context, uintptr(2*depth), 0, p.channel, 0)
	if err != nil {
		return err
	}
	// If every request were signalled, mlx5 would deliver small reads by the CPU, which cannot reach a GPU's memory.
	wanted := ibvQPInitAttr{sendCQ: p.cq, recvCQ: p.cq, qpType: reliableConnection, cap: ibvQPCap{
		maxSendWR: uint32(depth), maxSendSGE: uint32(d.qpSize.segments), maxInlineData: uint32(d.qpSize.inline),
		maxRecvWR: uint32(depth), maxRecvSGE: 1,
	}}
	p.qp, err = p.own(&createQP, &destroyQP, d.domain, uintptr(unsafe.Pointer(&wanted)))
	if err != nil {
		return err
	}
	p.local = p.port.address(at[ibvQP](p.qp).qpNum)
	if err := p.modify(setPartition|setPort|setAccess, &ibvQPAttr{
		qpState: stateInit, portNum: p.port.number, pkeyIndex: p.port.partitions[0].index, qpAccessFlags: accessRemoteRead | accessRemoteWrite,
	}); err != nil {
		return err
	}
	p.receives = make([]ibvRecvWR, min(receivesAtOnce, depth))
	for i := range len(p.receives) - 1 {
		p.receives[i].next = addressOf(&p.receives[i+1])
	}
	if err := p.repostReceives(depth); err != nil {
		return err
	}
	stop := context.AfterFunc(d.health, wake)
	p.add(func() error {
		stop()
		return nil
	})
	eventArgs := []uintptr{p.channel, addressOf(&p.eventCQ), addressOf(&p.eventOf)}
	ackArgs := []uintptr{p.cq, 1}
	return p.watch(at[ibvCompChannel](p.channel).fd, func() bool {
		if int32(getCQEvent.call(eventArgs...)) != 0 {
			return false
		}
		wake()
		ackCQEvents.call(ackArgs...) // or destroying the completion queue would wait for ever
		return true
	})
}

func (p port) address(pairNumber uint32) address {
	return address{
		Version: addressVersion, Kind: p.gid.kind, MTU: uint8(p.link.activeMTU),
		ReadsOut: uint8(min(p.limits.maxQPInitRdAtom, mostReads)), ReadsIn: uint8(min(p.limits.maxQPRdAtom, mostReads)),
		RequiresGRH: p.link.flags & portRequiresGRH, LID: p.link.lid, GID: p.gid.ip.As16(), Partitions: p.partitions.keys(),
		// Late packets of an earlier pair with this number will be out of sequence.
		Pair: pairNumber, PSN: rand.Uint32() & max24Bits,
	}
}

func (p *queuePair) modify(fields uintptr, to *ibvQPAttr) error {
	return modifyQP.do(p.qp, uintptr(unsafe.Pointer(to)), setState|fields)
}

func (p *queuePair) Address() []byte { return p.local.encode() }

func (p *queuePair) Connect(encoded []byte) error {
	peer, err := parseAddress(encoded)
	if err == nil {
		err = p.connect(peer)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.port.name(), err)
	}
	return nil
}

func (p *queuePair) connect(peer address) error {
	if p.connected {
		return errors.New("the queue is already connected")
	}
	path, err := p.local.pathTo(peer, ibvAHAttr{
		portNum: p.port.number, sgidIndex: uint8(p.port.gid.index), trafficClass: p.port.class, sl: p.device.options.ServiceLevel,
	})
	if err != nil {
		return err
	}
	fields, partition := uintptr(setPath|setMTU|setDestinationPair|setReceivePSN|setReadsIn|setRNRTimer), p.port.partitions[0].index
	if peer.Kind == infiniBand {
		partition, err = p.port.partitions.sharedWith(peer.Partitions)
		if err != nil {
			return err
		}
	}
	if partition != p.port.partitions[0].index {
		fields |= setPartition
	}
	// On RoCE the kernel looks up the route and the neighbour here.
	if err := p.modify(fields, &ibvQPAttr{
		qpState: stateReadyToReceive, ahAttr: path, pathMTU: uint32(min(p.local.MTU, peer.MTU)), destQPNum: peer.Pair,
		rqPSN: peer.PSN, maxDestRdAtomic: min(p.local.ReadsIn, peer.ReadsOut), minRNRTimer: rnrTimer, pkeyIndex: partition,
	}); err != nil {
		return fmt.Errorf("no path from GID %s to %s: %w", p.port.gid, peer.ip(), err)
	}
	p.connected = true
	return p.modify(setSendPSN|setReadsOut|setTimeout|setRetries|setRNRRetries, &ibvQPAttr{
		qpState: stateReadyToSend, sqPSN: p.local.PSN, maxRdAtomic: min(p.local.ReadsOut, peer.ReadsIn),
		timeout: ackTimeout, retryCnt: retries, rnrRetry: rnrForever,
	})
}

func (p *queuePair) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	return p.device.Register(memory, access)
}

// call is for the provider's own functions, which the header reaches through the context, inline.
func (p *queuePair) call(operation, a, b, c uintptr) uintptr {
	p.args = [3]uintptr{a, b, c}
	result, _, _ := purego.SyscallN(operation, p.args[:]...)
	return result
}

func (p *queuePair) send(chain []ibvSendWR) error {
	return failure("ibv_post_send", p.call(p.operations.postSend, p.qp, addressOf(&chain[0]), addressOf(&p.rejected)))
}

func (p *queuePair) inlines(segment nic.Segment) bool {
	if int(segment.Size) > p.device.qpSize.inline {
		return false
	}
	_, onGPU := p.device.gpuKeys.Load(segment.Local)
	return !onGPU
}

func (p *queuePair) repostReceives(count int) error {
	for p.consumed += count; p.consumed >= len(p.receives); p.consumed -= len(p.receives) {
		result := p.call(p.operations.postRecv, p.qp, addressOf(&p.receives[0]), addressOf(&p.rejected))
		if err := failure("ibv_post_recv", result); err != nil {
			return err
		}
	}
	return nil
}

func (p *queuePair) poll(into []ibvWC) (int, error) {
	n := int(int32(p.call(p.operations.pollCQ, p.cq, uintptr(len(into)), addressOf(&into[0]))))
	switch {
	case n < 0:
		return 0, fmt.Errorf("ibv_poll_cq failed with %d", n)
	case n == 0 && p.device.health.Err() != nil:
		return 0, errFatal
	}
	return n, nil
}

func (p *queuePair) arm() error {
	return failure("ibv_req_notify_cq", p.call(p.operations.reqNotifyCQ, p.cq, 0, 0))
}
