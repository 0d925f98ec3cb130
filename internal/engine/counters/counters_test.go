package counters

import (
	"context"
	"io"
	"math"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestABucketIncludesItsBound(t *testing.T) {
	want := map[time.Duration]int{0: 0, math.MaxInt64: Bounds}
	for bucket := range Bounds {
		want[Bound(bucket)], want[Bound(bucket)+1] = bucket, bucket+1
	}
	for d, bucket := range want {
		if got := bucketOf(d); got != bucket {
			t.Errorf("%v is in bucket %d, want %d", d, got, bucket)
		}
	}
}

func TestTheSumOfDurationsDoesNotOverflow(t *testing.T) {
	var set Set
	var transfers Transfers
	for range 2 {
		for range 7 {
			transfers.Add(0, 1<<62)
		}
		set.Merge(Key{}, &transfers)
	}
	if got, want := set.Totals().Started[Key{}].Succeeded.Seconds(), 14*(1<<62)/1e9; got != want {
		t.Errorf("got %v seconds, want %v", got, want)
	}
}

func TestAnErrorHasOneKind(t *testing.T) {
	for want, err := range map[string]error{
		"peer_lost": errs.New(errs.ErrPeerLost, "the connection broke: %w", context.DeadlineExceeded),
		"denied":    errs.New(errs.ErrDenied, "no"),
		"other":     io.ErrShortWrite,
	} {
		if got := Kinds[kindOf(err)].Name; got != want {
			t.Errorf("%v is of kind %s, want %s", err, got, want)
		}
	}
}

func TestTheBytesOfAFailedTransferAreKept(t *testing.T) {
	var set Set
	set.AddFailure(Key{}, 5, io.EOF)
	earlier := set.Totals()
	set.AddFailure(Key{}, 2, io.EOF)
	if first, second := earlier.Started[Key{}].FailedBytes, set.Totals().Started[Key{}].FailedBytes; first != 5 || second != 7 {
		t.Errorf("got %d and then %d bytes, want 5 and 7", first, second)
	}
}
