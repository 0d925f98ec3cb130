// Package group joins N processes, its ranks, for tagged messages, collectives and windows, as MPI does.
//
//	cfg, err := group.FromEnv() // under ferry run, mpirun, srun or torchrun
//	g, err := group.Join(ctx, cfg)
//	defer g.Close()
//	err = group.Allreduce(ctx, g, gradients, gradients, group.Sum)
//
// Once a call or a [Request.Wait] has returned, for any reason, nothing touches its buffers. A region may be
// closed under an operation, which then fails with [ferry.ErrClosed]. That holds for a plain slice of
// [ferry.Agent.Alloc] memory too.
//
// When a rank dies, everything pending in its groups fails with [ferry.ErrPeerLost], which names it, and so
// does all that follows. When it closes a group, only what needs that rank fails.
//
// # Collectives
//
// [Group.Barrier], [Group.Split], [Group.Expose], [Window.Fence] and the functions that take a group are
// collective. Every rank must make the same ones in the same order, and one at a time for each group, or it
// gets [ferry.ErrActive]. Everything else is safe for concurrent use.
//
// If the ranks disagree on the operation, type, count or root, all get [ErrMismatch]. If one has a bad
// argument, all get its error. Neither changes any buffer, and the group goes on. A collective that a rank
// gives up half-way, say because its context ends, breaks the group: the others get [ferry.ErrRevoked].
//
// Counts say how many elements each rank's part has, and the parts lie end to end. Nil counts mean equal
// parts. Lengths must fit exactly. A destination may overlap its source in any way, which is how to work in
// place.
//
// A reduction gives the same bits on every rank and in every run, as long as the same ranks share a host.
package group
