package engine

import "github.com/ferry-xfer/ferry/internal/wire"

// An arrivingNote has been admitted to its inbox, and is not yet whole. Notes come on a link's first
// lane only, one after another on each channel.
type arrivingNote struct {
	data    []byte // nil if there is none
	arrived int
}

func (l *lane) inbox(channel uint8) *inbox { return &l.peer.agent.inboxes[channel] }

func (l *lane) beginNote(header wire.Header) error {
	if !l.takesSmall {
		return wire.Violation("a note on a stripe")
	}
	l.dropNote(header.Channel) // one that was cancelled half-way
	l.peer.receipts[header.Channel].Start()
	grantDue, err := l.inbox(header.Channel).admit(&l.peer.accounts[header.Channel], int(header.Arg))
	if err != nil {
		return err
	}
	if grantDue {
		l.chores.Or(choreGrant << header.Channel)
	}
	l.notes[header.Channel] = arrivingNote{data: make([]byte, header.Arg)}
	return nil
}

func (l *lane) beginFragment(header wire.Header) error {
	if header.Flags&wire.FlagNote != 0 {
		if err := l.beginNote(header); err != nil {
			return err
		}
	}
	note, size := &l.notes[header.Channel], l.body.size
	if note.data == nil || size > len(note.data)-note.arrived {
		return wire.Violation("a fragment of %d bytes that fits no note", size)
	}
	if size == 0 {
		l.finishRequest()
		return nil
	}
	l.body.private = note.data[note.arrived:][:size]
	note.arrived += size
	return nil
}

func (l *lane) deliverIfWhole(channel uint8) {
	if note := &l.notes[channel]; note.arrived == len(note.data) {
		woke, grantDue := l.inbox(channel).deliver(&Note{From: l.peer, Data: note.data}, l, &l.peer.accounts[channel])
		l.woke = l.woke || woke
		if grantDue {
			l.chores.Or(choreGrant << channel)
		}
		*note = arrivingNote{}
		l.peer.receipts[channel].Deliver()
	}
}

// forgetNote drops one that its link's end has cut short, so that it is sent again.
func (l *lane) forgetNote(channel uint8) {
	if l.notes[channel].data != nil {
		l.peer.receipts[channel].Unstart()
	}
	l.dropNote(channel)
}

func (l *lane) dropNote(channel uint8) {
	if note := &l.notes[channel]; note.data != nil {
		l.inbox(channel).refund(&l.peer.accounts[channel], len(note.data))
		l.chores.Or(choreGrant << channel)
		*note = arrivingNote{}
	}
}

func (l *lane) receiveCredit(header wire.Header, rest []byte) error {
	if !l.takesSmall {
		return wire.Violation("credit on a stripe")
	}
	receipts, err := wire.ParseReceipts(rest)
	if err == nil {
		l.peer.addCredit(header, receipts)
		l.mayClaim = true
	}
	return err
}
