package engine

import "github.com/ferry-xfer/ferry/internal/wire"

// An arrivingNotification has been admitted to its inbox, and is not yet whole. Notes come on a link's first
// lane only, one after another on each channel.
type arrivingNotification struct {
	data    []byte // nil if there is none
	arrived int
}

func (l *lane) inbox(channel uint8) *inbox { return &l.peer.agent.inboxes[channel] }

func (l *lane) beginNotification(header wire.Header) error {
	if !l.takesSmall {
		return wire.Violation("a note on a stripe")
	}
	l.dropNotification(header.Channel) // one that was cancelled half-way
	l.peer.receipts[header.Channel].Start()
	returnDue, err := l.inbox(header.Channel).admit(&l.peer.inboxCredit[header.Channel], int(header.Arg))
	if err != nil {
		return err
	}
	if returnDue {
		l.control.Or(controlCredit << header.Channel)
	}
	l.notifications[header.Channel] = arrivingNotification{data: make([]byte, header.Arg)}
	return nil
}

func (l *lane) beginFragment(header wire.Header) error {
	if header.Flags&wire.FlagNotify != 0 {
		if err := l.beginNotification(header); err != nil {
			return err
		}
	}
	notification, size := &l.notifications[header.Channel], l.body.size
	if notification.data == nil || size > len(notification.data)-notification.arrived {
		return wire.Violation("a fragment of %d bytes that fits no note", size)
	}
	if size == 0 {
		l.finishRequest()
		return nil
	}
	l.body.private = notification.data[notification.arrived:][:size]
	notification.arrived += size
	return nil
}

func (l *lane) deliverIfWhole(channel uint8) {
	if notification := &l.notifications[channel]; notification.arrived == len(notification.data) {
		woke, returnDue := l.inbox(channel).deliver(&Notification{From: l.peer, Data: notification.data}, l, &l.peer.inboxCredit[channel])
		l.woke = l.woke || woke
		if returnDue {
			l.control.Or(controlCredit << channel)
		}
		*notification = arrivingNotification{}
		l.peer.receipts[channel].Deliver()
	}
}

// forgetNotification drops one that its link's end has cut short, so that it is sent again.
func (l *lane) forgetNotification(channel uint8) {
	if l.notifications[channel].data != nil {
		l.peer.receipts[channel].Unstart()
	}
	l.dropNotification(channel)
}

func (l *lane) dropNotification(channel uint8) {
	if notification := &l.notifications[channel]; notification.data != nil {
		l.inbox(channel).refund(&l.peer.inboxCredit[channel], len(notification.data))
		l.control.Or(controlCredit << channel)
		*notification = arrivingNotification{}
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
