// Package ferry moves bytes between processes, hosts, GPUs, files and object stores. It is built for many
// scattered blocks, such as the KV cache of a language model, and it never lets memory be freed or reused
// under a live transfer.
//
// There are six nouns:
//
//   - An [Agent] is one endpoint, usually one for each process. It makes progress by itself.
//   - A [Region] is bytes with a size: host memory, a [Store], or a peer's share.
//   - A [List] is an ordered, immutable choice of byte ranges from regions.
//   - A [Share] is a list that its owner lets peers read or write, until it is closed or expires.
//   - A [Peer] is one instance of another agent: a restarted process is a new one.
//   - A [Request] is a prepared copy, which can be started again and again. Each start is one transfer.
//
// There is one verb, [Agent.Copy]. Whether it is a remote read, a remote write, a file load or an
// upload follows from the regions.
//
// The rest is in packages of its own, so that a program links only what it uses:
//
//   - store/file, store/s3 and store/cuda make regions of files, objects and GPU memory. Package store is the
//     contract for your own.
//   - transport/rdma and transport/fabric move bytes by RDMA, and transport/ucx through UCX.
//   - group has ranks, messages and collectives, as MPI does.
//   - weights sends versions of a model from a trainer to its servers.
//   - etcd finds agents by name, and metrics reports to Prometheus.
//
// # Conventions
//
// These hold in all of those packages too.
//
//   - Every method is safe for concurrent use, and a second Close returns nil.
//   - In a struct of settings, a field that is zero has its default, if there is one. Name the fields,
//     since more may be added.
//   - A context governs only the call that it is given to, unless that starts a transfer or a watch.
//   - Test errors with [errors.Is], against [ErrClosed] and the like. Their text may change.
//   - A Fallback method returns why a better path is not in use, or nil. That is not a failure.
//
// # Guarantees
//
//  1. Done means done. Success means that every byte is in place at the destination.
//  2. Returned means released. Once Copy or Wait returns, for any reason, Ferry no longer touches that
//     request's local memory. A failed remote write may still take effect until the owner closes the share,
//     but never over a later copy by the same agent. Once the owner has been reported lost, it applies
//     nothing that was still queued.
//  3. Closed means closed. Once a share, a region or an agent is closed, no peer writes to it,
//     and no read of it succeeds with bytes from after that moment. Closing needs no help from the peer.
//  4. Any order of closing is safe.
//  5. A notification follows its data, at most once, and never for a copy that did not complete.
//  6. Nothing hangs on a peer. Every wait ends with its context, or with [ErrPeerLost] once the peer
//     has been silent for [Config.PeerTimeout]. Only a local disk, GPU or store that does not give
//     the memory back can hold a call up for longer. An agent that waits to be notified can watch
//     [Agent.NextEvent].
//  7. Set-up is all or nothing. A constructor that fails leaves nothing behind.
//  8. Only the invited get in, and they reach only what is shared, with the access given.
//  9. No fallback is silent: see [Peer.Path] and [Peer.Fallback].
package ferry
