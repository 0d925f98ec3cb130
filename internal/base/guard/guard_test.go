package guard

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestCloseWaitsForUsersAndRefusesNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Guard
		if !g.Acquire() {
			t.Fatal("a new guard is closing")
		}
		closed := make(chan struct{}, 2)
		for range cap(closed) {
			go func() {
				g.Close()
				closed <- struct{}{}
			}()
		}
		synctest.Wait()
		if len(closed) > 0 || g.Acquire() || !g.Closing() {
			t.Fatal("Close returned under a user, or lets new ones in")
		}
		g.Release()
		synctest.Wait()
		if len(closed) != cap(closed) {
			t.Fatal("Close still waits after the last user has left")
		}
	})
}

func TestASetIsTakenWholeOrNotAtAll(t *testing.T) {
	var open, errClosing Guard
	errClosing.StartClose()
	var set Set
	for _, g := range []*Guard{&open, &open, &errClosing} {
		set.Add(g)
	}
	if len(set) != 2 || set.Acquire() || open.state.Load() != 0 {
		t.Fatalf("a set of %d left the state at %#x", len(set), open.state.Load())
	}
}

func TestNoUserIsInsideOnceCloseReturns(t *testing.T) {
	for range 200 {
		var g Guard
		var users sync.WaitGroup
		resource := new(int)
		for range 4 {
			users.Go(func() {
				for i := 0; i < 1000 && g.Acquire(); i++ {
					if resource == nil {
						t.Error("the resource was freed under a user")
					}
					g.Release()
				}
			})
		}
		g.Close()
		resource = nil
		users.Wait()
	}
}
