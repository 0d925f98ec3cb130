package nixl

// Backends is a set of an agent's back ends, with a bit for each.
type Backends uint16

// Networked are the bits of those that reach other agents.
const Networked Backends = 0xff

// holds counts how often each back end has registered an entry.
type holds [16]int32

func (h *holds) add(to Backends, n int32) {
	for i := range h {
		if to&(1<<i) != 0 {
			h[i] += n
		}
	}
}

func (h *holds) backends() (set Backends) {
	for i, n := range h {
		if n > 0 {
			set |= 1 << i
		}
	}
	return set
}
