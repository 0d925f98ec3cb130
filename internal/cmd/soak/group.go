package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

const (
	groupSize = 3
	// messagesPerRound is how many a rank sends to the next.
	messagesPerRound = 4
)

// A testGroup is the ranks of one group, in one process, with a proxy in front
// of each. None of its calls may fail.
type testGroup struct {
	*worker
	ranks   [groupSize]*group.Group
	inboxes [groupSize][]byte
	tag     int // of the round's first message, so that one which comes twice or out of order is noticed
}

func (w *worker) newGroup(index int, l path, timeout time.Duration) *scenario {
	t := &testGroup{worker: w}
	proxies, err := t.join(l, timeout)
	for tries := 0; errors.Is(err, syscall.EADDRINUSE) && tries < 10; tries++ {
		proxies, err = t.join(l, timeout)
	}
	check(err)
	for rank, g := range t.ranks {
		t.inboxes[rank] = make([]byte, groupSize*maxSize/2)
		w.atEnd = append(w.atEnd, func() { check(g.Close()) })
	}
	a := w.newScenario(fmt.Sprintf("group %d over %s", index, l), timeout, proxies, t.round)
	a.kinds = []faultKind{
		{"group: reset", transient, injection.reset},
		{"group: cut", transient, injection.cut},
	}
	return a
}

// join has to choose the ranks' ports before they listen, so another process may take one first.
func (t *testGroup) join(l path, timeout time.Duration) (proxies []*fault.Proxy, err error) {
	dir := must(os.MkdirTemp("", "ferry-soak"))
	defer func() { check(os.RemoveAll(dir)) }()
	var failures [groupSize]error
	var all sync.WaitGroup
	for rank := range groupSize {
		config := group.Config{Rank: rank, Size: groupSize, Root: filepath.Join(dir, "root"), Agent: l.config(timeout)}
		free := must(net.Listen("tcp", "127.0.0.1:0"))
		proxies = append(proxies, t.newProxy(free.Addr().String()))
		config.Agent.Listen, config.Agent.Advertise = free.Addr().String(), []string{proxies[rank].Addr()}
		config.Agent.Secret = []byte(dir + " is the secret")
		check(free.Close())
		all.Go(func() { t.ranks[rank], failures[rank] = group.Join(t.ctx, config) })
	}
	all.Wait()
	return proxies, errors.Join(failures[:]...)
}

func (t *testGroup) round() (loss string) {
	defer t.watch("a group's round")()
	var messages [groupSize][messagesPerRound][]byte
	var parts [groupSize][]byte
	size, reduce := modestSize(), oneIn(2)
	for rank := range groupSize {
		for i := range messagesPerRound {
			messages[rank][i] = content(randomKey(), modestSize())
		}
		parts[rank] = content(randomKey(), size)
	}
	var all sync.WaitGroup
	for rank := range groupSize {
		all.Go(func() {
			var sends []*group.Request
			for i, message := range messages[rank] {
				sends = append(sends, must(t.ranks[rank].StartSend(t.ctx, (rank+1)%groupSize, t.tag+i, group.Slice(message))))
			}
			t.collect(rank, parts[:], reduce) // while the messages are on their way
			for i, want := range messages[(rank+groupSize-1)%groupSize] {
				t.receive(rank, t.tag+i, want)
			}
			for _, send := range sends {
				must(send.Wait())
			}
		})
	}
	all.Wait()
	t.tag = (t.tag + messagesPerRound) % (1 << 30)
	return ""
}

func (t *testGroup) receive(rank, tag int, want []byte) {
	got := t.inboxes[rank][:len(want)]
	copy(got, blanks)
	status := must(t.ranks[rank].Recv(t.ctx, group.AnySource, group.AnyTag, group.Slice(t.inboxes[rank])))
	if status.Tag != tag || status.Size != int64(len(want)) {
		check(fmt.Errorf("rank %d got %+v in the place of tag %d, of %d bytes", rank, status, tag, len(want)))
	}
	t.verify("messages", got, want)
}

// collect takes part in an allreduce or an allgather.
func (t *testGroup) collect(rank int, parts [][]byte, reduce bool) {
	want := slices.Concat(parts...)
	if reduce {
		want = want[:len(parts[0])]
		for _, part := range parts[1:] {
			for i, b := range part {
				want[i] += b
			}
		}
	}
	got := t.inboxes[rank][:len(want)]
	clear(got)
	if reduce {
		check(group.Allreduce(t.ctx, t.ranks[rank], got, parts[rank], group.Sum))
	} else {
		check(group.Allgather(t.ctx, t.ranks[rank], got, parts[rank], nil))
	}
	t.verify("results of collectives", got, want)
}

func (t *testGroup) verify(what string, got, want []byte) {
	if i := mismatch(got, want); i >= 0 {
		check(violation(1, "byte %d of %d is wrong in one of a group's %s", i, len(want), what))
	}
	t.add("group: "+what, 1)
	t.add("bytes verified: groups", int64(len(want)))
}
