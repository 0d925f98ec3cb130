package reg

import (
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errOtherNICs = errors.New("no NIC that the local memory is registered with reaches the share")

// A Queue is the part of a lane's RMA queue that Fill needs.
type Queue interface {
	Rail() *nic.Rail
	ImportKeys(*wire.Keys) ([]nic.Target, error)
	ReleaseKeys(*wire.Keys)
}

// Fill adds the operations that join registered local extents to as many bytes of remote ones, which have keys for
// the queue's rail. Each operation covers one range of the peer's memory, and gathers or scatters as many segments as
// the NIC allows. After an error the batch must not be posted.
func Fill(b *nic.Batch, q Queue, local, remote []list.Extent) error {
	rail := q.Rail()
	maxSegments := rail.MaxReadSegments
	if b.Write {
		maxSegments = rail.MaxSegments
	}
	var cursor keyedRange
	var used int64 // of local[0]
	for len(remote) > 0 {
		e := remote[0]
		if e.Region.ShareKeys != cursor.keys && e.Len > 0 {
			targets, err := importKeys(q, e.Region)
			if err != nil {
				return err
			}
			cursor = keyedRange{keys: e.Region.ShareKeys, targets: targets}
		}
		for e.Len > 0 {
			if e.Off < cursor.start || e.Off >= cursor.end {
				cursor.seek(e.Off)
			}
			op := nic.Op{Target: nic.Target{Address: cursor.Address + uint64(e.Off-cursor.start), Key: cursor.Key}}
			if b.Write && cursor.keys.OnGPU && !slices.Contains(b.ReadBack, cursor.Target) {
				b.ReadBack = append(b.ReadBack, cursor.Target)
			}
			for room := min(e.Len, cursor.end-e.Off, int64(rail.MaxMessage)); room > 0 && op.Segments < maxSegments; op.Segments++ {
				from := &local[0]
				n, registration := min(room, from.Len-used), from.Region.Registration
				if !registration.Rails().Has(rail.Here) {
					return errOtherNICs
				}
				b.Segments = append(b.Segments, nic.Segment{
					Address: uint64(registration.Address) + uint64(from.Off+used), Size: uint32(n), Local: registration.Local[rail.Here],
				})
				used += n
				if used == from.Len {
					local, used = local[1:], 0
				}
				room, e.Off, e.Len = room-n, e.Off+n, e.Len-n
			}
			b.Ops = append(b.Ops, op)
		}
		remote = remote[1:]
		if used == 0 && len(remote) > 0 && remote[0].Region == e.Region {
			n := fillPairs(b, rail, &cursor, local, remote)
			local, remote = local[n:], remote[n:]
		}
	}
	return nil
}

func importKeys(q Queue, r *region.Region) ([]nic.Target, error) {
	targets, err := q.ImportKeys(r.ShareKeys)
	if r.Guard.Closing() { // its Close may have called ReleaseKeys already
		q.ReleaseKeys(r.ShareKeys)
	}
	return targets, err
}

// fillPairs is Fill for the usual case, at a third of its cost: blocks of one size, from one region to one keyed
// range. It returns how many leading extents are like that.
func fillPairs(b *nic.Batch, rail *nic.Rail, cursor *keyedRange, local, remote []list.Extent) (n int) {
	here, there, size, most := local[0].Region, remote[0].Region, remote[0].Len, min(len(local), len(remote))
	if size > min(int64(rail.MaxMessage), cursor.end-cursor.start) || !here.Registration.Rails().Has(rail.Here) {
		return 0
	}
	b.Ops, b.Segments = slices.Grow(b.Ops, most), slices.Grow(b.Segments, most)
	ops, segments := b.Ops[len(b.Ops):][:most], b.Segments[len(b.Segments):][:most]
	address, key, lastStart := uint64(here.Registration.Address), here.Registration.Local[rail.Here], uint64(cursor.end-cursor.start-size)
	local, remote = local[:most], remote[:most]
	for ; n < most; n++ {
		l, r := &local[n], &remote[n]
		off := uint64(r.Off - cursor.start)
		if l.Region != here || r.Region != there || l.Len != size || r.Len != size || off > lastStart {
			break
		}
		ops[n] = nic.Op{Target: nic.Target{Address: cursor.Address + off, Key: cursor.Key}, Segments: 1}
		segments[n] = nic.Segment{Address: address + uint64(l.Off), Size: uint32(size), Local: key}
	}
	b.Ops, b.Segments = b.Ops[:len(b.Ops)+n], b.Segments[:len(b.Segments)+n]
	return n
}

// A keyedRange is a cursor over the ranges of a share.
type keyedRange struct {
	nic.Target
	start, end int64
	keys       *wire.Keys
	targets    []nic.Target // of all the ranges
}

func (r *keyedRange) seek(off int64) {
	ends := r.keys.Ends
	i, _ := slices.BinarySearch(ends, off+1)
	r.Target, r.start, r.end = r.targets[i], 0, ends[i]
	if i > 0 {
		r.start = ends[i-1]
	}
}
