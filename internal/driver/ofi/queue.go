package ofi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// A queue is an endpoint with one peer. It shares nothing with others, since closing an endpoint is the only
// way to abandon operations.
type queue struct {
	device   *device
	endpoint *fidEP
	cq       *fidCQ
	eq       *fidEQ // only on EFA
	av       *fidAV
	name     []byte
	peer     uint64 // fiNotAvailable until Connect
	notifier *notifier
	inFlight
	doorbell
}

func (d *device) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q := &queue{device: d, peer: fiNotAvailable, inFlight: newInFlight(int(d.info.txAttr.size)), notifier: newNotifier(wake)}
	if err := q.open(); err != nil {
		_ = q.Close()
		return nil, fmt.Errorf("cannot make an endpoint on %s: %w", d.domain, err)
	}
	return q, nil
}

func (q *queue) open() (err error) {
	d, domain := q.device, q.device.handle
	err = q.openCQ()
	if err != nil {
		return err
	}
	q.av, err = create[fidAV]("fi_av_open", domain.ops.avOpen, &domain.fid, &avAttr{kind: d.info.domainAttr.avType, count: 1})
	if err != nil {
		return err
	}
	q.endpoint, err = create[fidEP]("fi_endpoint", domain.ops.endpoint, &domain.fid, d.info)
	if err != nil {
		return err
	}
	err = q.endpoint.bind(&q.av.fid, 0)
	if err != nil {
		return err
	}
	err = q.endpoint.bind(&q.cq.fid, fiTransmit|fiRecv)
	if err != nil {
		return err
	}
	if d.efa {
		err = q.openEQ()
		if err != nil {
			return err
		}
	}
	err = q.endpoint.enable()
	if err != nil {
		return err
	}
	if d.useDoorbell {
		for range doorbellReceives {
			q.postDoorbellReceive()
		}
	}
	q.name, err = q.endpoint.name()
	return errors.Join(q.err, err)
}

// openCQ does without a wait descriptor if the provider has none.
func (q *queue) openCQ() (err error) {
	domain := q.device.handle
	open := func(size uintptr, waitObj uint32) (*fidCQ, error) {
		attr := &cqAttr{size: size, format: fiCQFormatData, waitObj: waitObj}
		return create[fidCQ]("fi_cq_open", domain.ops.cqOpen, &domain.fid, attr)
	}
	if q.device.efa {
		q.cq, err = open(efaCompletions, fiWaitNone)
		return err
	}
	q.cq, err = open(maxDepth+receives, fiWaitFD)
	if err != nil {
		q.cq, err = open(maxDepth+receives, fiWaitNone)
		return err
	}
	if descriptor, err := q.cq.waitDescriptor(); err == nil {
		q.waitFor = address(q.cq)
		return q.notifier.watch(descriptor)
	}
	return nil
}

// Address begins with the provider, since one provider's name for an endpoint may pass for another's.
func (q *queue) Address() []byte {
	return slices.Concat([]byte(q.device.provider), []byte{0}, q.name)
}

func (q *queue) Connect(address []byte) error {
	if q.peer != fiNotAvailable {
		return errors.New("the endpoint has a peer already")
	}
	provider, name, _ := bytes.Cut(address, []byte{0})
	if string(provider) != q.device.provider {
		return errs.New(errs.ErrProtocol, "the peer's libfabric provider is %.32q, and this one is %q", provider, q.device.provider)
	}
	format := q.device.info.addrFormat
	mine, theirs := ipOf(format, q.name), ipOf(format, name)
	if len(name) != len(q.name) || mine.BitLen() != theirs.BitLen() {
		return errs.New(errs.ErrProtocol, "the peer's endpoint has an address of %d bytes, of another kind than that of %s", len(name), q.device.candidate)
	}
	if mine.IsLoopback() && !theirs.IsLoopback() {
		return fmt.Errorf("an endpoint on loopback cannot reach %s", theirs)
	}
	peer, err := q.av.insert(name)
	if err != nil {
		return fmt.Errorf("cannot use the peer's address: %w", err)
	}
	q.peer = peer
	q.message = msgRMA{msgIov: &q.pieces[0], desc: &q.descriptors[0], addr: peer, rmaIov: &q.target, rmaIovCount: 1}
	return nil
}

func (q *queue) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if !q.device.attrs.QueueBound {
		return q.device.Register(memory, access)
	}
	return q.device.register(memory, access, q)
}

func (*queue) ImportKey(packed []byte) (nic.Target, error) { return nic.UnpackTarget(packed, keySize) }
func (*queue) ReleaseKey(nic.Target)                       {}

func (q *queue) Close() error {
	q.notifier.stop()
	if q.endpoint != nil {
		err := q.endpoint.close()
		// Versions of the manual differ on whether bound registrations are closed before their endpoint or after.
		if errors.Is(err, errBusy) && q.device.attrs.QueueBound {
			err = q.device.locals.closeBound(q)
			if err == nil {
				err = q.endpoint.close()
			}
		}
		if err != nil {
			return err
		}
	}
	var err error
	if q.av != nil {
		err = q.av.close()
	}
	if q.cq != nil {
		err = errors.Join(err, q.cq.close())
	}
	if q.eq != nil {
		err = errors.Join(err, q.eq.close())
	}
	q.endpoint, q.av, q.cq, q.eq, q.err = nil, nil, nil, nil, errs.ErrClosed
	return err
}
