package shm

import "sync/atomic"

// This file decides how much of its data area a producer uses.

// maxDeepRings bounds the memory of a process whose cores are contended by many transfers.
const maxDeepRings = 8

var deepRings atomic.Int32

func (p *producer) size() int {
	if p.deep {
		return dataSize
	}
	return usualSize
}

// chooseDepth is for an empty ring that has just had a long run of bytes.
func (p *producer) chooseDepth(contended bool) {
	p.deep = contended
	if p.deep && !p.hasDeepPages {
		p.hasDeepPages = true
		if deepRings.Add(1) > maxDeepRings {
			p.leaveDepth()
		}
	}
}

func (p *producer) leaveDepth() {
	if p.hasDeepPages {
		deepRings.Add(-1)
	}
	p.deep, p.hasDeepPages = false, false
}
