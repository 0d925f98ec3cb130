package wire

import "bytes"

// MaxReportedNotification is how much of a failed copy's notification a report carries.
const MaxReportedNotification = 1024

// A Report tells an owner that a copy which it may be waiting for has failed.
type Report struct {
	Serial       uint64 // counts from 1 in each session, so that a report can be sent again
	Share        uint64 // the ID of the copy's first share
	Omitted      uint32 // later failures for which the sender had no room
	Status       Status
	Notification []byte
	Detail       string
}

// reportSize is the bytes before the notification, which end with its length.
const reportSize = 28

// Append encodes the report.
func (r *Report) Append(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint64(b, r.Serial), r.Share)
	b = le.AppendUint32(le.AppendUint32(le.AppendUint32(b, r.Omitted), uint32(r.Status)), uint32(len(r.Notification)))
	return append(append(b, r.Notification...), r.Detail...)
}

// ParseReport decodes a report, which does not refer to b.
func ParseReport(b []byte) (Report, error) {
	if len(b) < reportSize {
		return Report{}, Violation("a report of %d bytes", len(b))
	}
	r := Report{Serial: le.Uint64(b), Share: le.Uint64(b[8:]), Omitted: le.Uint32(b[16:]), Status: Status(le.Uint32(b[20:]))}
	notificationSize, rest := int(le.Uint32(b[24:])), b[reportSize:]
	if notificationSize > min(len(rest), MaxReportedNotification) || len(rest)-notificationSize > MaxDetail {
		return Report{}, Violation("a report with a notification of %d bytes in %d", notificationSize, len(rest))
	}
	if notificationSize > 0 {
		r.Notification = bytes.Clone(rest[:notificationSize])
	}
	r.Detail = string(rest[notificationSize:])
	return r, nil
}
