package rails

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file acts on port events. A queue takes seconds to notice that its port is down, and may never.

var (
	errPortDown     = errors.New("the port is down")
	errPeerPortDown = errors.New("the peer's port is down")
)

func (t *opened) watchPorts() {
	for i, device := range t.devices {
		t.stopWatching = append(t.stopWatching, device.Watch(func(event nic.PortEvent) { t.portChanged(i, event) }))
	}
}

func (t *opened) portChanged(device int, event nic.PortEvent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.down &^= 1 << device
	if event == nic.PortDown || event == nic.PortFatal {
		t.down |= 1 << device
	}
	for k := range t.links {
		if event == nic.PortReaddressed {
			k.interruptLanesOn(device, errors.New(event.String()))
		}
		k.setPorts(&k.downHere, t.down)
		signal(k.statusDue)
	}
}

func (k *link) interruptLanesOn(device int, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range k.lanes {
		if l.pair.here == device {
			l.interrupt(k.about(l.pair, cause))
		}
	}
}

// setPorts takes the ports that are down at one end.
func (k *link) setPorts(end *wire.RailSet, down wire.RailSet) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if *end == down {
		return
	}
	wasHere, wasThere := k.downHere, k.downThere
	*end = down
	for l := range k.lanes {
		if err := k.portError(l.pair); err != nil {
			l.interrupt(err)
		}
	}
	for p := range k.failures {
		if (wasHere &^ k.downHere).Has(p.here) || (wasThere &^ k.downThere).Has(p.there) {
			k.failures[p] = failure{cause: k.failures[p].cause} // so it is due for a probe
		}
	}
	k.notify()
}

// portError is called under mu.
func (k *link) portError(p pair) error {
	switch {
	case k.downHere.Has(p.here):
		return k.about(p, errPortDown)
	case k.downThere.Has(p.there):
		return k.about(p, errPeerPortDown)
	}
	return nil
}

// about names a pair in an error.
func (k *link) about(p pair, err error) error {
	return fmt.Errorf("%s to the peer's %q: %w", k.devices[p.here].Info().Name, k.theirs.NICs[p.there].Name, err)
}
