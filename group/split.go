package group

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/ferry-xfer/ferry/internal/group/collective"
)

// Split is a collective that returns a group of the ranks that gave the same color, in order of key and then
// of rank. It makes no new connection. The new group outlives g, unless [Join] returned g.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	var part *Group
	err := g.collective(ctx, "split", operands{}, func() (err error) {
		part, err = g.split(color, key)
		return err
	})
	return part, err
}

func (g *Group) split(color, key int) (*Group, error) {
	// Each member computes the same ID, so it can open the communicator before
	// any other sends on it.
	digest := sha256.Sum256(bytesOf([]uint64{g.id, g.splits, uint64(color)}))
	id := binary.LittleEndian.Uint64(digest[:]) | 1
	comm := g.world.matcher.Open(id)

	choices := make([]int, 2*g.Size())
	if err := g.team.AllgatherRecords(collective.Split, g.splits, bytesOf(choices), bytesOf([]int{color, key}), nil); err != nil {
		if collective.Recoverable(err) {
			comm.Discard()
		} else {
			comm.Close()
		}
		return nil, err
	}
	g.splits++

	var ranks []int
	for rank := range g.Size() {
		if choices[2*rank] == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(choices[2*a+1], choices[2*b+1]) })
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.comm.Members()[rank]
	}
	rank := slices.Index(ranks, g.rank)
	comm.SetMembers(members, rank)
	return g.world.newGroup(comm, id, rank), nil
}
