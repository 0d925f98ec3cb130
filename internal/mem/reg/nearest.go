package reg

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/pci"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file chooses the NICs with which a region is registered.

// A Machine says where devices and memory are.
type Machine struct {
	Sysfs  pci.Sysfs
	NodeOf func(memory []byte) int
}

// ThisMachine is read when a table gets NICs. Tests replace it.
var ThisMachine = Machine{pci.System, hostmem.Node}

// A nicGroup is the NICs of one transport. A link uses one transport, so a region needs NICs of each.
type nicGroup struct {
	Machine
	first int // the rail of its first NIC
	host  *pci.Host
	byGPU sync.Map // a pci.Ranking for each bus ID
}

func newNICGroup(devices Rails, first int) *nicGroup {
	g := &nicGroup{Machine: ThisMachine, first: first}
	var nics []pci.NIC
	for _, device := range devices {
		info := device.Info()
		nics = append(nics, pci.NIC{Device: g.Sysfs.Device(info.PCI), Gbps: info.Gbps})
	}
	var gpus []pci.Device
	if len(nics) > 1 && nics[0].Known() {
		gpus = g.Sysfs.GPUs()
	}
	g.host = pci.NewHost(nics, gpus)
	return g
}

func (g *nicGroup) rankForGPU(id string) pci.Ranking {
	ranking, known := g.byGPU.Load(id)
	if !known {
		ranking = g.host.ForGPU(g.Sysfs.Device(id))
		g.byGPU.Store(id, ranking)
	}
	return ranking.(pci.Ranking)
}

// A placement is one region's registration, while it is being made.
type placement struct {
	*region.Registration
	rails   Rails
	refusal error // the first, unless a later one is the locked-memory limit
}

// place sets r.Registration, or else closes the exposure.
func (t *Table) place(r *region.Region, exposure region.Exposure) error {
	p := placement{Registration: &region.Registration{Exposure: exposure, Local: make([]uint32, len(t.rails))}, rails: t.rails}
	for _, g := range t.groups {
		p.addNearest(g, p.rank(g, r))
	}
	for rail := 0; t.everyNIC.Load() && rail < len(t.rails); rail++ {
		p.add(rail)
	}
	if p.Rails() == 0 || p.atLimit() {
		return errors.Join(p.refusal, p.Deregister())
	}
	if p.refusal != nil {
		t.logger.Warn("a NIC has refused a region, which will use others", "bytes", r.Size, "reason", p.refusal)
	}
	r.Registration = p.Registration
	return nil
}

func (p *placement) rank(g *nicGroup, r *region.Region) pci.Ranking {
	if r.Device != nil {
		return g.rankForGPU(r.Device.BusID())
	}
	ranking := g.host.ForNode(pci.UnknownNode)
	// Pages have no node until they are touched, which registering does. This NIC then is near, or is the spare.
	if g.host.SpansNodes() && slices.ContainsFunc(ranking.Near, func(i int) bool { return p.add(g.first + i) }) {
		ranking = g.host.ForNode(g.NodeOf(r.Memory))
	}
	return ranking
}

// addNearest registers with the near NICs and one spare. If all the near ones refuse, the next best stands in.
func (p *placement) addNearest(g *nicGroup, ranking pci.Ranking) {
	var near wire.RailSet
	for _, i := range ranking.Near {
		if p.add(g.first + i) {
			near |= 1 << (g.first + i)
		}
	}
	for _, i := range ranking.Others {
		if near != 0 && (p.Rails()&^near)>>g.first != 0 {
			break
		}
		if p.add(g.first+i) && near == 0 {
			near = 1 << (g.first + i)
		}
	}
	p.Near |= near
}

// add reports whether the NIC has the memory.
func (p *placement) add(rail int) bool {
	if p.atLimit() {
		return false
	}
	if err := p.Add(rail, p.rails[rail]); err != nil {
		err = fmt.Errorf("%s: %w", p.rails[rail].Info().Name, err)
		p.refusal = cmp.Or(p.refusal, err)
		if errors.Is(err, errs.ErrLimit) {
			p.refusal = err
		}
	}
	return p.Rails().Has(rail)
}

// atLimit reports whether host memory has met the locked-memory limit, which no other NIC gets round.
func (p *placement) atLimit() bool { return p.GPU == nil && errors.Is(p.refusal, errs.ErrLimit) }

// Extend registers regions with more NICs, for a copy that the ones that they have do not suit. It passes over the regions
// that are not registered or are closing. It may take as long as registering them did.
func (t *Table) Extend(regions []*region.Region, rails wire.RailSet) {
	for _, r := range regions {
		if r.Registration == nil || r.Size == 0 || rails&^r.Registration.Tried() == 0 || !r.Guard.Acquire() {
			continue
		}
		for rail := range rails.All() {
			if err := r.Registration.Add(rail, t.rails[rail]); err != nil {
				t.logger.Warn("a NIC has refused a region", "device", t.rails[rail].Info().Name, "bytes", r.Size, "reason", err)
			}
		}
		r.Guard.Release()
	}
}
