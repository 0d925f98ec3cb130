// Package nictest is the one suite that every driver of the NIC contract passes. It assumes no order, and
// moves few bytes, since emulated NICs are slow.
package nictest

import (
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// NeedNIC skips a test that needs an RDMA device, unless it runs under .ci/rdma-vm or has been told that this
// machine's NICs may be used.
func NeedNIC(t *testing.T) {
	t.Helper()
	if !Emulated() && os.Getenv("FERRY_TEST_RDMA") != "1" {
		t.Skip("needs an RDMA device: use go test -exec .ci/rdma-vm, or FERRY_TEST_RDMA=1 on real hardware")
	}
}

// Emulated reports whether this is the guest, with its two Soft-RoCE devices.
func Emulated() bool { return os.Getenv("RDMA_VM") == "1" }

// OneDevice names one of the guest's devices, since each rail is slow to set up there. It is nil elsewhere.
func OneDevice() []string {
	if Emulated() {
		return []string{"rxe0"}
	}
	return nil
}

// Run checks a driver. For each test, open returns two devices that reach each other, or one device twice.
// Run closes them.
func Run(t *testing.T, open func(t *testing.T) (a, b nic.Device)) {
	for i, test := range []struct {
		name string
		run  func(t *testing.T, a, b *end)
	}{
		{"ScatteredWrite", func(t *testing.T, a, b *end) { scattered(t, a, b, write) }},
		{"ScatteredRead", func(t *testing.T, a, b *end) { scattered(t, a, b, read) }},
		{"MoreThanTheQueueHolds", moreThanTheQueueHolds},
		{"LargestMessage", largestMessage},
		{"SignalFollowsItsBytes", signalFollowsItsBytes},
		{"SignalsToABusyEnd", signalsToABusyEnd},
		{"NoWakeUpIsLost", noWakeUpIsLost},
		{"SleepSeesWhatCameBefore", sleepSeesWhatCameBefore},
		{"WakesForRoom", wakesForRoom},
		{"WriteWithoutAccess", refusal{write: true, access: nic.RemoteRead | nic.LocalWrite}.run},
		{"ReadWithoutAccess", refusal{access: nic.RemoteWrite}.run},
		{"WriteBeforeTheStart", refusal{write: true, access: everything, shift: -1}.run},
		{"WritePastTheEnd", refusal{write: true, access: everything, shift: 1}.run},
		{"ReadPastTheEnd", refusal{access: everything, shift: 1}.run},
		{"WriteAfterDeregistering", refusal{write: true, access: everything, closed: true}.run},
		{"ReadAfterDeregistering", refusal{access: everything, closed: true}.run},
		{"TargetClosesMidWrite", func(t *testing.T, a, b *end) { closeInFlight(t, a, b, write) }},
		{"InitiatorClosesMidRead", func(t *testing.T, a, b *end) { closeInFlight(t, a, b, read) }},
		{"MalformedAddress", malformedAddress},
		{"MalformedKey", malformedKey},
		{"KeyImportedTwice", keyImportedTwice},
	} {
		t.Run(test.name, func(t *testing.T) {
			if i > 0 { // a library may keep for good what it opens on first use
				leaktest.During(t)
			}
			first, second := open(t)
			Closing(t, first)
			if second != first {
				Closing(t, second)
			}
			a, b := connect(t, first, second)
			test.run(t, a, b)
		})
	}
}

// NeedUCX skips a test unless it runs under .ci/ucx, and returns the prefix in which UCX is installed.
func NeedUCX(t testing.TB) (prefix string) {
	t.Helper()
	prefix = os.Getenv("FERRY_TEST_UCX")
	if prefix == "" {
		t.Skip("needs UCX: run the test under .ci/ucx")
	}
	return prefix
}

// OneUCXDevice is OneDevice by UCX's name.
func OneUCXDevice() []string {
	if Emulated() {
		return []string{"rxe0:1"}
	}
	return nil
}
