package groupbench

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/group"
)

// A SharedError is one that every rank returns, with the group still working. So only one need print it.
type SharedError struct {
	Rank   int // the first that failed
	Reason string
}

func (e *SharedError) Error() string { return fmt.Sprintf("rank %d: %s", e.Rank, e.Reason) }

// agree turns the outcome of something that each rank did by itself into the outcome of all.
func agree(ctx context.Context, g *group.Group, outcome error) error {
	rank, reason, err := firstFailure(ctx, g, outcome)
	if err != nil || rank < 0 {
		return err
	}
	return &SharedError{rank, reason}
}

// firstFailure returns rank -1 if no rank has one.
func firstFailure(ctx context.Context, g *group.Group, own error) (rank int, reason string, err error) {
	if own != nil {
		reason = own.Error()
	}
	reasons, err := exchange(ctx, g, reason)
	rank = slices.IndexFunc(reasons, func(reason string) bool { return reason != "" })
	if rank < 0 {
		return rank, "", err
	}
	return rank, reasons[rank], nil
}

// exchange returns every rank's text.
func exchange(ctx context.Context, g *group.Group, own string) ([]string, error) {
	lengths := make([]int, g.Size())
	if err := group.Allgather(ctx, g, lengths, []int{len(own)}, nil); err != nil {
		return nil, err
	}
	var total int
	for _, length := range lengths {
		total += length
	}
	all := make([]byte, total)
	if err := group.Allgather(ctx, g, all, []byte(own), lengths); err != nil {
		return nil, err
	}
	texts := make([]string, g.Size())
	for rank, length := range lengths {
		texts[rank], all = string(all[:length]), all[length:]
	}
	return texts, nil
}

// sameSettings keeps ranks that were given different flags from waiting for each other for ever.
func sameSettings(ctx context.Context, g *group.Group, c *Config) error {
	settings, err := exchange(ctx, g, fmt.Sprint(*c))
	if rank := slices.IndexFunc(settings, func(s string) bool { return s != settings[0] }); rank >= 0 {
		return &SharedError{rank, "its subcommand or flags differ from rank 0's"}
	}
	return err
}

// findPaths returns the paths between all pairs of ranks, as in "shm+tcp", and the first reason for a fallback.
func findPaths(ctx context.Context, g *group.Group) (path, fallback string, err error) {
	if g.Size() == 1 {
		return "local", "", nil
	}
	var own []string
	var reason error
	for rank := range g.Size() {
		if rank == g.Rank() {
			continue
		}
		path, why := g.Path(rank), g.Fallback(rank)
		own = append(own, path)
		if why != nil && reason == nil {
			reason = fmt.Errorf("rank %d to rank %d: %w", g.Rank(), rank, why)
		}
	}
	all, err := exchange(ctx, g, joinDistinct(own))
	if err != nil {
		return "", "", err
	}
	_, fallback, err = firstFailure(ctx, g, reason)
	return joinDistinct(strings.Split(strings.Join(all, "+"), "+")), fallback, err
}

func joinDistinct(paths []string) string {
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), "+")
}
