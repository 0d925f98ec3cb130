package queue

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAQueueAgreesWithASlice(t *testing.T) {
	var q Of[int]
	var entries [6]Entry[int]
	var want []int
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		switch i := random.IntN(len(entries)); {
		case entries[i].Queued() || random.IntN(4) == 0:
			entries[i].Leave()
			want = slices.DeleteFunc(want, func(v int) bool { return v == i })
		case random.IntN(2) == 0:
			q.Push(&entries[i], i)
			want = append(want, i)
		default:
			q.PushFront(&entries[i], i)
			want = slices.Insert(want, 0, i)
		}
		var got []int
		for e := q.First(); e != nil; e = e.Next() {
			got = append(got, e.Value)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}
