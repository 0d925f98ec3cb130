package main

const (
	e2e     = "./internal/test/e2e"
	suite   = "./internal/test/conformance"
	engine  = "./internal/engine"
	conns   = "./internal/conn"
	files   = "./store/file"
	objects = "./store/s3"
	gpus    = "./store/cuda"
	cuFile  = "./store/gds"
	groups  = "./group"
	tagged  = "./internal/group/tagged"
	rails   = "./internal/transport/rails"
	sockets = "./internal/transport/tcp"
	records = "./internal/transport/tlsrecord"
	ucp     = "./internal/driver/ucp"
	models  = "./weights"
	memfds  = "./internal/mem/shared"
)

var guards = []guard{
	{
		1, "cuFile: a short entry is not done", cuFile, "AFailureAtAnyStep",
		"internal/driver/cufile/batch.go", " && e.Ret == ios[i].Size", "",
	},
	{
		1, "pull: a read of remapped memory is not confirmed", engine, "KnownToBeRemapped",
		"internal/engine/share.go", "s.exposed != nil && isRemapped(r)", "false",
	},
	{
		5, "kernel: a signal waits for the bytes of earlier commands", "./kernel", "ASignalFollows",
		"kernel/raise.go", "s.queue[s.covered].copied && ", "",
	},
	{
		8, "kernel: a command's range is checked", "./kernel", "ABadPutAmong",
		"kernel/proxy.go", "offset > uint64(in.Size) || size > uint64(in.Size)-offset", "false",
	},
	{
		6, "kernel: a signal ends with its sender", "./kernel", "TheAgentMayCloseFirst",
		"kernel/signal.go", "left := from.Done()", "var left chan struct{}",
	},
	{
		6, "kernel: no copy needs a kernel while one may wait for it", "./kernel", "NoCopyOnAGPU",
		"store/cuda/queue.go", "(alone || q.enginesOnly)", "alone",
	},
	{
		4, "kernel: a ring outlasts its kernels", "./kernel", "FreedOnlyOnce",
		"store/cuda/ring.go", "c.DrainAll(), ", "",
	},
	{
		1, "a transfer waits for its replies", suite, "Shm/aWriteToAFrozenPeerIsNotDone",
		"internal/engine/request.go", "r.inFlight == 0 && ", "",
	},
	{
		1, "a new post ends a cached success", "./internal/compat/nixl", "ACachedStatusEndsBefore",
		"internal/compat/nixl/transfer.go", "cache.Ready()", "",
	},
	{
		1, "weights: a relay is read only as far as it has landed", models, "ChunksArePassedOn",
		"weights/relay.go", "p.Share, p.Landed = r.relay.name, r.relay.landed", "p.Share, p.Landed = r.relay.name, r.size()",
	},
	{
		1, "weights: another run's steps skip no chunk", models, "ARestartedTrainers",
		"weights/replica.go", "r.run != v.Run || ", "",
	},
	{
		1, "weights: a later step's chunks are not kept", models, "TheTornReturn",
		"weights/replica.go", " || r.held[chunk] > v.Step", "",
	},
	{
		1, "weights: invalidated chunks are fetched again", models, "InvalidatedTensors",
		"weights/transfer.go", "t.missing[i] = r.stale || ", "t.missing[i] = ",
	},
	{
		1, "weights: rewritten tensors are noticed", models, "RewrittenWithoutInvalidate",
		"weights/check.go", "now != r.sample", "now != now",
	},
	{
		1, "weights: changed host memory is noticed", models, "OneBitThatWasChanged",
		"weights/check.go", "return errChanged", "return nil",
	},
	{
		1, "weights: a relay's bytes must have its digests", models, "BytesThatChangeUnderARelay",
		"weights/transfer.go", "sum.Contradicts(relayed)", "false",
	},
	{
		1, "weights: an earlier trainer's step does not satisfy UpdateTo", models, "UpdateToDoesNotTake",
		"weights/subscriber.go", " || s.hasNewTrainer(ctx)", "",
	},
	{
		1, "weights: tied names are not published apart", models, "AMismatchNamesTheTensor",
		"weights/sources.go", "err = ranks.index.CheckTies(s.landing.layout)", "",
	},
	{
		2, "cuFile: a batch that cannot be counted is destroyed", cuFile, "AFailureAtAnyStep",
		"internal/driver/cufile/batch.go", "b.abandon()", "",
	},
	{
		2, "cuFile: a batch is drained", cuFile, "ABatchIsDrained",
		"internal/driver/cufile/batch.go", "left > 0; {", "left > 1; {",
	},
	{
		2, "a failed write of Mooncake's waits until no byte can arrive", "./internal/compat/mooncake", "ATimedOutWrite",
		"internal/compat/mooncake/transfer.go", "r.WritesPending() &&", "false &&",
	},
	{
		1, "a refusal fails the transfer", suite, "TCP/aFailedCopySendsNoNotification",
		"internal/engine/receive.go", "l.completeSlot(id, wire.ParseFailure(status, string(rest)))", "l.completeSlot(id, nil)",
	},
	{
		1, "a body that faulted is marked as spoiled", sockets, "FaultsAreReported",
		"internal/transport/tcp/lane.go", "trailer, err = trailerSpoiled,", "trailer, err = trailerGood,",
	},
	{
		1, "a spliced file is still long enough", engine, "ASplicedReadFailsIfItsFileIsTruncated",
		"internal/engine/splice.go", "source.Extents[0].Off + source.Extents[0].Len", "0",
	},
	{
		1, "a spoiled reply does not end its read", suite, "AFaultFailsOnlyItsOwnCopy/tcp",
		"internal/engine/receive.go", "case spoiled:", "case false:",
	},
	{
		1, "a body that faulted between two steps is marked as spoiled", "./internal/transport/shm", "AFaultAfterTheFirstStep",
		"internal/transport/shm/producer_linux.go", "uint32(len(to)) | spoiled", "uint32(len(to))",
	},
	{
		1, "a spoiled message is not received", groups, "ThatFaults/tcp",
		"internal/group/tagged/receive.go", "n == left && err == nil", "n == left",
	},
	{
		1, "a fault in a copy is an error", suite, "AFaultFailsOnlyItsOwnCopy/shm",
		"internal/base/memcopy/fault.go", "return &Fault{cause.Addr()}", "_ = cause; return nil",
	},
	{
		1, "a store is written before the reply", suite, "Shm/aStoresFailuresAreNamed",
		"internal/engine/respond.go", "err := save()", "var err error; defer save()",
	},
	{
		1, "a short write is an error", suite, "Shm/aStoreThatMovesHalf",
		"internal/mem/staging/plain.go", "err = io.ErrShortWrite", "err = nil",
	},
	{
		1, "a short read is an error", suite, "Shm/aStoresFailuresAreNamed",
		"internal/mem/staging/plain.go", "case n < len(p.memory):", "case false:",
	},
	{
		1, "an object's stream that ends early is an error", "./internal/mem/staging", "AStreamThatEndsEarly",
		"internal/mem/staging/staging.go", "if err == io.EOF || err == io.ErrUnexpectedEOF {", "if false {",
	},
	{
		1, "a batcher gets only the pieces that it can move", "./internal/mem/staging", "PiecesAreBatchedBy",
		"internal/mem/staging/batch.go", "if r.MultiStore {", "if true {",
	},
	{
		1, "a type that embeds a store is not bypassed", files, "AUsersTypeThatEmbeds",
		"internal/mem/region/store.go", "!fast || c.Self != any(s)", "!fast",
	},
	{
		1, "a small file read that falls short is not done", "./internal/compat/nixl", "AShortReadOfAPage",
		"internal/base/nowait/nowait.go", "return n == len(memory)", "return n >= 0",
	},
	{
		1, "a descriptor that is reused does not reach the later file", "./internal/compat/nixl", "ALaterFileWithTheSameNumber",
		"internal/compat/nixl/fd.go", "== 0 && c.is(fd)", "== 0",
	},
	{
		1, "a short call on a file is continued", files, "ASizeLimit",
		"store/file/batch.go", "c.done < c.need; c.done += n", "c.done == 0; c.done += n",
	},
	{
		1, "a short range of an object is an error", objects, "WhatIsMissing/fake",
		"internal/objectstore/get.go", "a.length < s.left", "false",
	},
	{
		1, "a read is of one version", objects, "AReadNeverMixes/ignored",
		"internal/objectstore/get.go", "!s.version.Has(a.ETag)", "false",
	},
	{
		1, "a blob arrives as it is stored", "./store/azure", "ACompressedBlob",
		"store/azure/transport.go", `request.Header.Set("Accept-Encoding", "identity")`, "",
	},
	{
		1, "a blob's name cannot lead to another", "./store/azure", "BadSettingsAreRefused",
		"store/azure/service.go", `strings.Contains(name+"/", "./")`, "false",
	},
	{
		1, "an object is written only whole", objects, "OtherWritesAreRefused",
		"internal/engine/plan/stages.go", "t.off > end", "false",
	},
	{
		1, "chunks lost with a link are sent again", e2e, "CopiesThatFindAConnectionDead/clear",
		"internal/engine/send.go", "range l.queue.rewind()", "range make([]orphan, 0, len(l.rma.remote))",
	},
	{
		1, "a group's send waits to be acknowledged", groups, "WhenARankDies/shm",
		"internal/group/tagged/send.go", "if op.class == wire.Collective {", "if true {",
	},
	{
		1, "a group's ranks compare their collectives", groups, "RanksThatDisagree",
		"internal/group/collective/agree.go", "case !sameSignature(left, right):", "case false:",
	},
	{
		1, "a zero-copy send's head waits for its body", groups, "OnSoftNICs/zero-copy",
		"internal/transport/rails/zerocopy.go", "case e.Value.completed:", "case true:",
	},
	{
		1, "a dropped zero-copy send is sent from a copy", groups, "ASliceOutlives",
		"internal/transport/rails/zerocopy.go", "p.copier.Gather(p.at(r.body)[:r.size], r.pieces, memcopy.Cached)", "p.copier.Gather(nil, nil, memcopy.Cached)",
	},
	{
		1, "a dropped zero-copy send's ring space waits for its queue to drain", "./internal/transport/rails", "ADroppedRecords",
		"internal/transport/rails/producer.go", "if p.undrained != 0 {", "if false {",
	},
	{
		1, "a NIC's read waits for the GPU's flush", gpus, "AReadIsDoneOnlyOnce",
		"internal/engine/rma.go", "q.ops[id].flushes != nil", "false",
	},
	{
		1, "an RDMA write ends with a read", rails, "DoneHasLeftTheNIC",
		"internal/transport/rails/rma.go", "else if b.Write {", "else if false {",
	},
	{
		1, "an RDMA write to a GPU is read back", gpus, "NotDoneWhileItIsInTheNIC",
		"internal/mem/reg/batch.go", "b.Write && cursor.keys.OnGPU", "false",
	},
	{
		1, "a GPU that needs a flush gives no write keys", gpus, "AReadIsDoneOnlyOnce",
		"internal/mem/reg/keys.go", "r.Registration.Flush != nil || ", "",
	},

	{
		1, "a failed link's RMA queues are closed before its chunks are sent again", rails, "ACopyOutlivesANIC/.*loudly",
		"internal/transport/rails/lane.go", "_ = l.rma.close()", "",
	},
	{
		1, "a lane that only the peer uses yet is closed with its link", rails, "ALaneThatTheEngineLacks",
		"internal/transport/rails/link.go", "l.discard()", "_ = l",
	},
	{
		2, "a transfer waits for the chunks being copied", suite, "TCP/aFailedPieceWaitsForASlowOne",
		"internal/engine/request.go", "r.refs == 0 && ", "",
	},
	{
		2, "the rest of a failed transfer's reply is discarded", e2e, "ACancelledReadNeverTouches",
		"internal/engine/receive.go", "b.discard(errRequestClosed) //", "//",
	},
	{
		2, "a parallel job waits for all its items", "./internal/base/parallel", "TheFirstFailure",
		"internal/base/parallel/each.go", "others.Wait()", "",
	},
	{
		2, "a ring that fails is drained", "./internal/driver/uring", "ARingThatFails",
		"internal/driver/uring/ring_linux.go", "r.drain(ops, pending-r.unsubmitted())", "",
	},
	{
		2, "a request's body is detached", "./internal/objectstore", "ABodyIsNotRead",
		"internal/objectstore/upload.go", "return b.detach()", "return false",
	},
	{
		2, "a request that may take effect is waited for", objects, "ACancelledWriteWaits",
		"internal/objectstore/replace.go", "if mayTakeEffect() {", "if false {",
	},
	{
		2, "later writes wait for a straggling upload", objects, "AWriteThatIsNotAnswered",
		"internal/objectstore/replace.go", "others.uploads.Store(u, nil)", "",
	},
	{
		2, "later writes wait for an abandoned delegated write", objects, "ALaterWriteWaits",
		"internal/engine/slots.go", "!s.loading) || s.op == wire.OpDelegate", "!s.loading)",
	},
	{
		2, "a half-sent frame is finished from a copy", e2e, "ANotificationWaitsForADelayedBulkLane",
		"internal/transport/tcp/lane.go", "l.appendBody(memcopy.Advance(f.Body, taken), f.Size-taken)", "l.appendBody([][]byte{make([]byte, f.Size-taken)}, f.Size-taken)",
	},
	{
		2, "later writes wait for abandoned ones", suite, "TCP/aSlowWriteThatWasCancelled",
		"internal/engine/sendqueue.go", "l.peer.fence.abandoned.Load() > 0", "false",
	},
	{
		2, "an agent waits for its writes to itself", suite, "Self/aSlowWriteThatWasCancelled",
		"internal/engine/slots.go", "mayArrive && p.isSelf()", "false",
	},
	{
		2, "an old link stops before a new one starts", e2e, "AWriteOnAnOldConnection",
		"internal/engine/session.go", "old := p.currentLink(); old != nil", "old := p.currentLink(); false",
	},
	{
		2, "a link's stores finish before it is replaced", e2e, "ANewConnectionWaits",
		"internal/engine/link.go", "k.workers.Wait()", "",
	},
	{
		2, "a group's request waits for its references", groups, "ASlowStoreHoldsUp",
		"internal/group/tagged/op.go", "!op.ended || op.refs > 0", "!op.ended",
	},
	{
		2, "a zero-copy chunk keeps its send from returning", groups, "AStuckNICGives/cancelled",
		"internal/group/tagged/op.go", "if !op.ended || op.refs > 0 ||", "if !op.ended || op.refs > op.zeroCopyRefs ||",
	},

	{
		2, "pull: an abandoned write resets the reader's queues", rails, "SourceOfACancelledWrite",
		"internal/engine/pulled.go", "(*keyHolder)(p).ResetQueues(errWriteAbandoned)", "_ = errWriteAbandoned",
	},
	{
		2, "a stuck NIC is made to release memory", rails, "MemoryIsTakenBack/cancel",
		"internal/engine/rma.go", "q.queue.Reset(errStuckNIC)", "_ = errStuckNIC",
	},
	{
		2, "a mapped write is confirmed before it is applied", gpus, "AWriteThatIsCancelledUnderItsOwner",
		"internal/engine/ipc/ipc.go", "err := ms.peer.Confirmation(source)(ctx); err != nil", "err := error(nil); err != nil",
	},
	{
		2, "a copy waits for its helpers", "./internal/base/parallel", "AFailedRunWaits",
		"internal/base/parallel/job.go", "j.parts.Wait()", "",
	},
	{
		3, "a peer's chunk holds the share", e2e, "AWriteOnItsWayDoesNotReach",
		"internal/engine/respond.go", "v.Guards.Add(&s.guard)", "",
	},
	{
		3, "closing a share waits for its chunks", suite, "Shm/closingWaitsForASlowStore",
		"internal/engine/share.go", "s.guard.Close()", "s.guard.StartClose()",
	},
	{
		3, "a spliced chunk is validated", engine, "ASplicedReadFailsIfItsShareCloses",
		"internal/engine/receive.go", "spliced := b.header.Flags&wire.FlagSplice != 0", "spliced := false",
	},
	{
		3, "a spliced chunk is validated after its save", engine, "ALargeReadOfAFileIsSpliced",
		"internal/engine/receive.go", "err == nil && spliced {", "false {",
	},
	{
		3, "expiry is checked on access", engine, "AShareHasExpiredEven",
		"internal/engine/respond.go", "s == nil || !s.live()", "s == nil",
	},
	{
		3, "expiry closes the share", suite, "Shm/noWriteArrivesOnce/expiry",
		"internal/engine/share.go", "if !s.live() {", "if false {",
	},
	{
		3, "a region closes its shares", suite, "Shm/randomPrograms",
		"internal/engine/region.go", "closeShares(shares)", "_ = shares",
	},
	{
		3, "an agent closes its shares", e2e, "AClosedAgentRefuses",
		"internal/engine/agent.go", "closeShares(shares)", "_ = shares",
	},
	{
		3, "a delegated write holds the share", objects, "ClosingAShareWaits",
		"internal/engine/delegated.go", "if !s.guard.Acquire() {\n\t\treturn errShareEnded\n\t}\n\tdefer s.guard.Release()", "",
	},
	{
		3, "a share ID names one share", suite, "Shm/listsSpanManyRegions",
		"internal/engine/respond.go", " || (*cached).descriptor.ID != id", "",
	},
	{
		3, "a group's message guards a plain slice", groups, "ARegionMayBeClosedUnderAMessage/shm",
		"internal/group/tagged/buffer.go", "b.guard = &r.Guard", "_ = r",
	},
	{
		3, "a group's collective guards a plain slice", groups, "ClosingARegionEndsTheCollective",
		"internal/group/tagged/buffer.go", "guards.Add(&r.Guard)", "_ = r",
	},
	{
		3, "a zero-copy send keeps its region from closing", groups, "AStuckNICGives/region",
		"internal/mem/reg/cache.go", "guards.Add(&e.guard)", "*guards = nil",
	},

	{
		3, "a closing region takes its memory back from a NIC", rails, "MemoryIsTakenBack/close_the_region",
		"internal/engine/rma.go", "slices.ContainsFunc(op.guards, (*guard.Guard).Closing)", "slices.Contains(op.guards, nil)",
	},
	{
		3, "pull: a read is confirmed", rails, "AReadThatOutlastsItsShare",
		"internal/engine/pull/pull.go", "err = m.Peer.Confirm(ctx, shares)", "",
	},
	{
		3, "pull: a write holds its share's guard", rails, "AShareClosesUnderAStalledPulledWrite",
		"internal/engine/pulled.go", "guards.Add(&s.guard)", "",
	},
	{
		3, "pull: a closing share stops a write", rails, "AShareClosesUnderAStalledPulledWrite",
		"internal/engine/pulled.go", "guards.Watch(ctx, errShareEnded)", "guard.Set{}.Watch(ctx, errShareEnded)",
	},
	{
		3, "pull: a region's keys end with it", rails, "TheKeysOfAnExposedRegion",
		"internal/engine/region.go", "a.revoke(r.keys)", "",
	},
	{
		3, "pull: a region knows who holds its keys", rails, "TheKeysOfAnExposedRegion",
		"internal/engine/share.go", "r.keys.AddHolder((*keyHolder)(p))", "_ = r",
	},
	{
		3, "only the keys of open shares are validated", engine, "ImportedDescriptorsAreValidated",
		"internal/engine/validate.go", "q.answer[i] == wire.ShareOpen", "i >= 0",
	},
	{
		3, "remote keys end with their share", rails, "Conformance/noWriteArrivesOnce",
		"internal/engine/share.go", "s.agent.revoke(s.keys)", "",
	},
	{
		3, "keys that outlive their close reset their holders' queues", rails, "AStaleKey",
		"internal/mem/reg/keys.go", "h.ResetQueues(errKeyRevoked)", "_, _ = h, errKeyRevoked",
	},
	{
		3, "remote keys are revalidated after a queue reset", rails, "AStaleKey",
		"internal/engine/rma.go", "share.KeysValidated.Load() < epoch", "false",
	},
	{
		3, "a mapped read is confirmed", gpus, "AMappingOutlivesItsShare",
		"internal/engine/ipc/ipc.go", "err = m.confirm(ctx)", "",
	},
	{
		3, "a mapped read is confirmed only while its tensor is in place", gpus, "AMappedReadOfATensorThatHasMoved",
		"internal/engine/respond.go", "err := s.checkConditions(); err != nil", "err := error(nil); err != nil",
	},
	{
		1, "a mapping of memory that its owner has replaced is not believed", gpus, "MemoryThatIsRemapped",
		"store/cuda/virtual.go", "unmapped != nil || given != now", "unmapped != nil && given != now",
	},
	{
		1, "a copy asks whether its memory has been remapped", gpus, "NICsNeverCopyLocalMemory",
		"internal/engine/request.go", "checkRemaps(local)", "_ = local",
	},
	{
		1, "NICs are not given remapped memory", gpus, "NICsNeverCopyLocalMemory",
		"internal/engine/rma.go", "r.plan.StagedHere && !guardRegistrations(source)", "false",
	},
	{
		1, "a new share of remapped memory has no keys", gpus, "ANewShareOfRemappedMemory",
		"internal/engine/share.go", "checkRemaps(l)", "",
	},
	{
		1, "the keys to remapped memory are revoked", gpus, "AShareOfRemappedMemoryGoesOn/soft",
		"internal/engine/nics.go", "a.retireRemapped()", "",
	},
	{
		1, "a frame does not validate keys that have been revoked", gpus, "AShareOfRemappedMemoryGoesOn/soft",
		"internal/engine/rma.go", " || reply.Flags&wire.FlagUnkeyed != 0", "",
	},
	{
		1, "a mapping lasts until its copy is confirmed", "./internal/engine/ipc", "ACopyFromAMappingThatEnds",
		"internal/engine/ipc/layout.go", "slices.ContainsFunc(s.mappings, (*imported).Closing)", "false",
	},
	{
		3, "a mapped read of host memory is confirmed", e2e, "AMappingOfHostMemoryOutlives",
		"internal/engine/ipc/ipc.go", "err := m.confirm(ctx); err != nil", "err := ctx.Err(); err != nil",
	},
	{
		3, "a lane that only the peer uses yet is reset too", rails, "ALaneThatTheEngineLacks",
		"internal/transport/rails/pairs.go", "!l.connected || l.rma == nil", "l.slot == nil || !l.slot.claimed",
	},
	{
		3, "a new lane does not overtake a revocation", rails, "ANewLaneDoesNotOvertake",
		"internal/transport/rails/connect.go", "theirs.Revoked && ", "false && ",
	},
	{
		3, "a region outlasts WithBytes", e2e, "WithBytesKeeps",
		"internal/engine/region.go", "defer r.Guard.Release()\n\treturn memcopy.Catch", "r.Guard.Release()\n\treturn memcopy.Catch",
	},
	{
		3, "weights: closing a version ends its reads", models, "InPlaceThatFailsIsTorn",
		"weights/version.go", "v.loan.close()", "",
	},
	{
		3, "weights: Invalidate stops the relay", models, "InvalidateEndsAReadOfTheTensors",
		"weights/subscriber.go", "s.tensors.stopRelay()\n\ts.tensors.whole,", "s.tensors.whole,",
	},
	{
		4, "cuFile: GPU memory waits for its batches", cuFile, "ABatchIsDrained",
		"store/gds/move.go", "memories.Add(p.GPU.Guard)", "",
	},
	{
		4, "a transfer leaves every queue before it ends", engine, "ATransferLeavesTheQueue",
		"internal/engine/request.go", "case r.queued > 0:", "case false:",
	},
	{
		4, "a lane has no poller until it has started", engine, "NobodyPollsALane",
		"internal/engine/lane.go", "l.state.Store(taken)", "",
	},
	{
		4, "a mapping waits for its copies before it goes", memfds, "AnImportStaysMapped",
		"internal/mem/shared/import_linux.go", "i.bytes.Guard.Close()", "i.bytes.Guard.StartClose()",
	},
	{
		4, "a copy holds the mappings that it reads", engine, "ACopyFromAMappingThatHasGone",
		"internal/engine/ipc/layout.go", "v.Guards.Add(&e.Region.Guard)", "",
	},
	{
		4, "a chunk holds its regions", engine, "BothSidesStayOpen",
		"internal/mem/view/view.go", "append(v.Guards, &e.Region.Guard)", "v.Guards",
	},
	{
		4, "a region waits before it frees", suite, "Shm/closingWaitsForASlowStore",
		"internal/engine/region.go", "r.Guard.Close()", "",
	},
	{
		4, "memory that a store is using stays open", engine, "BothSidesStayOpen",
		"internal/mem/view/view.go", "defer v.Release()\n\treturn v.LocateFault(use(memory))", "v.Guards.Release()\n\treturn v.LocateFault(use(memory))",
	},
	{
		4, "each waiter has its own result", e2e, "WaitReportsTheTransferThatWasCurrent",
		"internal/engine/wait.go", "return w.Take()", "w.Take(); return r.err",
	},
	{
		4, "an active request cannot be started", e2e, "AWriteIsNotDoneWhile",
		"internal/engine/request.go", "} else if r.active {", "} else if false {",
	},
	{
		4, "a region that closes is deregistered, even during a zero-copy send", groups, "ASliceOutlives",
		"internal/mem/region/mapped.go", "k.Forget(r)", "_ = k",
	},
	{
		4, "a registration that has a handle is not evicted", groups, "TheCacheEvicts",
		"internal/mem/reg/cache.go", "at.Value.handles.Load() == 0", "true",
	},
	{
		4, "an imported key outlasts the operations that use it", rails, "AKeyOutlasts",
		"internal/transport/rails/keys.go", "k.users &= posted", "k.users = 0",
	},
	{
		4, "a remote region releases its imported keys", rails, "KeysAreImportedOnce",
		"internal/engine/region.go", "releaseImportedKeys(r.Region)", "",
	},
	{
		4, "GPU memory is not freed under an importer", gpus, "MemoryIsFreedOnlyOnce/killed",
		"store/cuda/ipc.go", "if !b.server.Withdraw(memory, func() { _ = b.unref() }) {", "if b.server.Withdraw(memory, func() {}); true {",
	},
	{
		4, "deregistering GPU memory waits for its importers", "./internal/compat/nixl", "DeregisteringWaits/thawed",
		"internal/compat/addr/registry.go", "defer r.AwaitUnmapped(clock.Now())", "_ = clock.Now()",
	},
	{
		6, "an RMA queue that is silent alone is noticed", rails, "ACopyOutlivesAnRMAQueueThatIsSilentAlone",
		"internal/transport/rails/silence.go", "peerRuns && s.progressed", "false",
	},
	{
		6, "a frozen importer is waited for once", "./internal/base/mapref", "AFrozenHolder",
		"internal/base/mapref/withdrawal.go", "w.began < began", "w.began > began",
	},
	{
		8, "the proof of a mapping's token is good at one socket", "./internal/base/mapref", "AProofIsGood",
		"internal/base/mapref/mapref.go", "[]byte{byte(by)}", "[]byte{}",
	},
	{
		4, "GPU memory is not freed under a NIC", gpus, "NotFreedUnderANIC",
		"store/cuda/rdma.go", "b.refs.Add(1)", "",
	},

	{
		5, "a notification waits for every byte", suite, "Shm/aFailedCopySendsNoNotification",
		"internal/engine/notify.go", "(r.completed < r.size && (r.serial == 0 || r.issued < r.size)) || r.working", "r.working",
	},
	{
		5, "a notification waits for an upload to be completed", objects, "ANotificationWaits",
		"internal/engine/notify.go", " || r.working {", " {",
	},
	{
		5, "a notification is dropped with the write that it is piggybacked on", suite, "Shm/aFailedCopySendsNoNotification",
		"internal/engine/respond.go", "if b.err == nil {", "if true {",
	},
	{
		5, "an early notification waits for its bytes", engine, "AnEarlyNotificationWaits",
		"internal/engine/early.go", "case !settled:", "case !settled && false:",
	},
	{
		5, "an early notification is refused with its write", engine, "AnEarlyNotificationIsRefused",
		"internal/engine/early.go", "case err != nil:", "case false:",
	},
	{
		5, "a read's notification outlives its link", engine, "TheNotificationOfAReadThatHasEnded/in_order",
		"internal/engine/send.go", "p.adopt(o)", "_ = o",
	},
	{
		5, "closing waits for a read's notification", engine, "TheNotificationOfAReadThatHasEnded/peer",
		"internal/engine/orphan.go", "p.orphans.Load() > 0 &&", "false &&",
	},
	{
		5, "a notification is not piggybacked past an earlier one", suite, "TCP/notificationsArriveInTheOrder",
		"internal/engine/notify.go", "p.notifications[r.channel].First() != &r.notifyEntry || ", "",
	},
	{
		5, "a notification that has arrived is not sent again", e2e, "AResetNeverRepeats",
		"internal/engine/notify.go", "r.sequenceNumber == 0 || r.sequenceNumber > receipts.Started", "true",
	},
	{
		1, "a notification that was refused is not taken for delivered", e2e, "ARefusedNotification",
		"internal/engine/notify.go", "receipts.HasDelivered(r.sequenceNumber)", "true",
	},
	{
		1, "a chunk that was in flight on a broken link is sent again", e2e, "CopiesOutliveResets",
		"internal/engine/sendqueue.go", "off, limit = r.gaps[0].off, min", "limit = min",
	},
	{
		2, "a write in a ring is not applied after the loss", suite, "Shm/aFrozenPeerStalls",
		"internal/engine/session.go", "p.link.revoke()", "",
	},
	{
		2, "a write in a socket is not applied after the loss", e2e, "AWriteThatWasHeldUp",
		"internal/engine/writedeadline.go", "case k.isLate():", "case false:",
	},
	{
		5, "a group's frames are sent again after a reset", groups, "MessagesArriveOnceAndInOrderThroughResets",
		"internal/group/tagged/resume.go", "case len(rest) > 0:", "case false:",
	},
	{
		5, "a large message goes on from what had arrived", groups, "ReductionsAndStoredMessages",
		"internal/group/tagged/resume.go", "op.moved = frame.Size", "",
	},
	{
		5, "no notification is delivered with a spoiled write", suite, "AFaultFailsOnlyItsOwnCopy/tcp",
		"internal/engine/receive.go", "b.err = transport.ErrSpoiled", "_ = b.err",
	},
	{
		5, "bytes wait while their notification is unacknowledged", e2e, "AResetNeverRepeats",
		"internal/engine/sendqueue.go", "r.unacknowledged() || ", "",
	},
	{
		5, "notifications keep their order across links", e2e, "CopiesThatFindAConnectionDead/clear",
		"internal/engine/notify.go", "cmp.Compare(s.sequenceNumber, r.sequenceNumber)", "cmp.Compare(r.sequenceNumber, s.sequenceNumber)",
	},

	{
		5, "a NIC's writes on a bulk lane are flushed", rails, "OnEveryRail",
		"internal/transport/rails/rma.go", "else if b.Write {", "else if false {",
	},
	{
		5, "a bulk lane's end does not overtake the last notification", "./internal/transport/shm", "ABulkLanesEndIsLeft",
		"internal/transport/shm/lane_linux.go", "if !l.bulk {", "if true {",
	},
	{
		6, "an acceptor reports a dead lane", e2e, "AnAcceptorTellsTheDialer",
		"internal/engine/failover.go", " || port == k.deadThere.Load()", "",
	},
	{
		6, "a stalled store leaves the rails to others", e2e, "AStalledStoreHoldsNoOtherCopy",
		"internal/engine/balance.go", "idle && own.inFlight == own.staged", "false",
	},
	{
		6, "a list of interfaces outlasts a failure to read it", e2e, "ALackOfDescriptorsIsNotTaken",
		"internal/base/netwatch/netwatch.go", "if err == nil {\n\t\t\tcache.list", "if true {\n\t\t\tcache.list",
	},
	{
		6, "a rail that answers outweighs a refusal", e2e, "ARefusalAtTheAddressThatWasDialed",
		"internal/conn/dial.go", " && answering.Load() == 0", "",
	},
	{
		6, "a silent rail is left", e2e, "AnIdleLinkLeavesADeadRail",
		"internal/engine/failover.go", "health.Timeouts < stallTimeouts", "true",
	},
	{
		6, "lifting the write fence wakes every lane", engine, "LiftingTheFence",
		"internal/engine/send.go", "k.wakeAll()", "_ = k",
	},
	{
		6, "a failed notification makes way for the next", engine, "ANotificationGoesOnce",
		"internal/engine/send.go", "p.link.first.wake()", "_ = p",
	},
	{
		6, "silence loses a peer", suite, "Shm/aFrozenPeerStalls",
		"internal/engine/watchdog.go", "w.silence >= timeout+graceTicks*w.tick", "false",
	},
	{
		6, "closing ends a wait on an object", objects, "NothingWaitsOn/memory",
		"internal/base/guard/guard.go", "g.watchers.evictAll()", "",
	},
	{
		6, "a failed transfer cancels a peer's requests", objects, "CancelledCopiesOfAPeers",
		"internal/engine/slots.go", "q.lane.out.queueControl(controlCancel)", "",
	},
	{
		6, "delegated writes leave slots for their reads", objects, "UploadsInBothDirections/one",
		"internal/engine/prepare.go", "maxDelegations = 16", "maxDelegations = 1000",
	},
	{
		6, "heartbeats keep one", e2e, "AFloodOfMessages",
		"internal/engine/watchdog.go", "l.out.queueControl(controlPing)", "_ = l",
	},
	{
		6, "a link that is not made again loses its peer", suite, "TCP/aTargetLearnsThatItsWriter",
		"internal/engine/watchdog.go", "silent || w.unlinked >= 2*timeout", "false",
	},
	{
		6, "a refused redial loses it at once", suite, "TCP/aKilledPeerIsLost",
		"internal/conn/dial.go", "syscall.ECONNREFUSED", "syscall.EDOM",
	},
	{
		6, "a wait ends with its context", suite, "Shm/aFrozenPeerHoldsNoMemory",
		"internal/engine/wait.go", "r.cancel(start)\n\t\t<-wake", "<-wake",
	},
	{
		6, "a transfer outlives only so many links", e2e, "ATransferIsNotTriedForEver",
		"internal/engine/send.go", "r.breaks == MaxBreaks", "false",
	},
	{
		6, "a full queue does not leave a transfer unacknowledged", e2e, "AnUnacknowledgedTransferEnds",
		"internal/engine/inbox.go", " || !c.sentAny", "",
	},
	{
		6, "a redial that breaks is made again", e2e, "ARedialThatIsGivenUp",
		"internal/engine/connect.go", "known != nil && known.Err() == nil", "false",
	},
	{
		6, "a failed write is reported", suite, "Shm/aTargetLearnsThatAWriteFailed",
		"internal/engine/send.go", "p.reportFailure(r, r.notification, r.notifies)", "",
	},
	{
		6, "a report is taken once", e2e, "AReportOfAFailure",
		"internal/engine/event.go", " || report.Serial <= p.reportsSeen", "",
	},
	{
		6, "a group's lost rank breaks it", groups, "WhenARankDies/shm",
		"internal/group/tagged/remote.go", "c.checkLost(r)", "_ = c",
	},
	{
		6, "a zero-copy send is taken back from a stuck NIC", groups, "AStuckNICGives/request",
		"internal/engine/rma.go", "return op.send.Cancelled()", "return false",
	},

	{
		6, "a chunk that a NIC dropped is sent again", rails, "ARevocationDisturbs",
		"internal/engine/rma.go", "q.resend |= c.Drained &^ q.zeroCopy", "",
	},
	{
		6, "a throttled lane passes its transfers on", engine, "OnAThrottledLane",
		"internal/engine/slots.go", "(l.extra || !slices.Contains(lanes, l))", "slices.Contains(lanes, nil)",
	},
	{
		1, "a NIC is given only memory that it has", "./internal/mem/reg", "ANICThatLacksTheMemory",
		"internal/mem/reg/batch.go", "if !registration.Rails().Has(rail.Here) {", "if false {",
	},
	{
		1, "a NIC is given only blocks that it has", "./internal/mem/reg", "ANICThatLacksTheMemory",
		"internal/mem/reg/batch.go", " || !here.Registration.Rails().Has(rail.Here)", "",
	},
	{
		6, "a silent connection is replaced", e2e, "ASilentConnection",
		"internal/engine/watchdog.go", "l.silence += elapsed", "",
	},
	{
		6, "a socket that the peer has made blocking does not hold up Close", "./internal/transport/shm", "ADialerThatStalls",
		"internal/transport/shm/lane_linux.go", "_, _ = l.conn.CloseRead(), l.conn.CloseWrite()", "",
	},
	{
		6, "weights: a silent relay is passed over", models, "SilentRelay",
		"weights/relay.go", "giveUp(s.awaitSilence(ctx, peer, id))", "<-ctx.Done()",
	},
	{
		7, "NewAgent closes its port", e2e, "EverySystemCall",
		"internal/conn/listen.go", "return errors.Join(inSocketDir(err), port.Close())", "return inSocketDir(err)",
	},
	{
		7, "Alloc frees what it cannot add", e2e, "AConstructorThatIsRefused",
		"internal/engine/region.go", "errors.Join(err, free())", "err",
	},
	{
		7, "a ring that fails is unmapped", e2e, "EverySystemCall",
		"internal/transport/shm/lane_linux.go", "l.tx.unmap()", "",
	},
	{
		7, "a memfd that fails is closed", e2e, "EverySystemCall",
		"internal/transport/shm/ring_linux.go", "memfd.Close(fd)", "",
	},
	{
		7, "half a lane of rings is not taken", "./internal/transport/shm", "ABadOfferLeaves",
		"internal/transport/shm/grow_linux.go", "_, err = conn.Read(make([]byte, 1))", "",
	},
	{
		7, "half a lane is not taken", conns, "ALaneThatItsDialer",
		"internal/conn/grow.go", "err := finish(err); err != nil", "err := finish(nil); err != nil",
	},
	{
		7, "a dialer that gives up says goodbye", suite, "TCP/aConnectThatIsCutShort",
		"internal/engine/connect.go", "abandon(unused, known != nil)", "unused.Close()",
	},
	{
		7, "a group's ranks agree on each round", groups, "EveryStepCanFail",
		"group/join.go", "client.Agree(j.contribution, failure)", "client.Agree(j.contribution, nil); err = cmp.Or(err, failure)",
	},
	{
		7, "a send's registrations are rolled back at the limit", groups, "AtTheLockedMemoryLimit",
		"internal/group/tagged/register.go", "regs.RollBack()", "regs.Release()",
	},

	{
		8, "no rail goes round a VPN", conns + "/multirail", "WhichInterfacesArePaired",
		"internal/conn/multirail/choice.go", " || holder(host, at.Addr()).Tunnel", "",
	},
	{
		8, "bytes in the clear take only named rails", e2e, "SettingsKeepALinkOff/in_the_clear$",
		"internal/conn/rails.go", "!o.conn.Encrypted() && ", "false && ",
	},
	{
		8, "a rail's redial hides the secret", e2e, "AStrangerAtARailsAddress",
		"internal/conn/dial.go", "t.credential.BoundTo(re.instance)", "t.credential",
	},
	{
		8, "no rail goes round a port forward", conns + "/multirail", "WhichInterfacesArePaired",
		"internal/conn/multirail/pair.go", "there.At != dialed || ", "",
	},
	{
		8, "the dialer's proof is checked", e2e, "ARecordedConnection",
		"internal/conn/handshake/handshake.go", "!hmac.Equal(hello.Proof, keys.dialer)", "false",
	},
	{
		8, "the acceptor's proof is checked", "./internal/conn/handshake", "ARecordedHandshake",
		"internal/conn/handshake/handshake.go", "!hmac.Equal(welcome.Proof, keys.acceptor)", "len(welcome.Proof) == 0",
	},
	{
		8, "nonces are new", e2e, "ARecordedConnection",
		"internal/conn/handshake/handshake.go", "rand.Read(nonce)", "rand.Read(nil)",
	},
	{
		8, "the proofs cover the TLS session", "./internal/conn/handshake", "SomeoneInTheMiddle",
		"internal/conn/handshake/handshake.go", "acceptorNonce, dialerNonce, binding))", "acceptorNonce, dialerNonce))",
	},
	{
		8, "each direction has its own key", sockets, "EachDirectionOfEachConnection",
		"internal/transport/tcp/tls.go", "ferry acceptor traffic", "ferry dialer traffic",
	},
	{
		8, "each record has its own nonce", records, "OnlyTheNextRecordOpens",
		"internal/transport/tlsrecord/tlsrecord.go", "binary.BigEndian.Uint64(low)^k.sequence", "binary.BigEndian.Uint64(low)",
	},
	{
		8, "a key is replaced at its limit", records, "AKeyIsReplacedAtItsLimit",
		"internal/transport/tlsrecord/seal.go", "s.keys.sequence < recordsPerKey-1", "true",
	},
	{
		8, "an end that asks for TLS insists on it", "./internal/conn/handshake", "EncryptedIfEitherEndAsks",
		"internal/conn/handshake/policy.go", "ours.Encrypt || theirs.Encrypt", "ours.Encrypt && theirs.Encrypt",
	},
	{
		8, "a local key admits no other host", "./internal/conn/handshake", "ALocalKeyCounts",
		"internal/conn/handshake/handshake.go", "c.policy.isLocalOnly(hello.Credential, key) && !withinHost(c.raw)", "false",
	},
	{
		8, "a local key is shown to no other host", "./internal/conn/handshake", "ALocalKeyCounts",
		"internal/conn/handshake/handshake.go", "c.policy.isLocalOnly(claim.Kind, claim.Key) && !withinHost(c.raw)", "false",
	},
	{
		8, "a key in an open directory counts only within one host", conns, "AListedKeyCounts",
		"internal/conn/handshake/policy.go", "p.Private != nil && !p.Private()", "false",
	},
	{
		8, "a dialer's certificate is verified", e2e, "OnlyATrustedCertificate",
		"internal/conn/handshake/policy.go", "config.ClientAuth = tls.RequireAndVerifyClientCert", "config.ClientAuth = tls.RequestClientCert",
	},
	{
		8, "a stream belongs to a set-up", engine, "AStreamThatDoesNotBelong",
		"internal/conn/manager.go", "return taker.key, err", "_ = err\n\t\treturn taker.key, nil",
	},
	{
		8, "a link's rings are bounded", "./internal/transport/shm", "ALinkGrowsToItsLimit",
		"internal/transport/shm/grow_linux.go", " && g.takeRoom()", "",
	},
	{
		8, "a link's lanes are bounded", conns, "ALinkGrowsToTheLowerLimit",
		"internal/conn/grow.go", "g.room.Add(-1) >= 0", "g.room.Add(-1) >= -9",
	},
	{
		8, "an encrypted link has no lane in the clear", conns, "AnEncryptedLinkTakesOnly",
		"internal/conn/stream.go", "taker.encrypted && !conn.Encrypted()", "false",
	},
	{
		6, "a request that was given up replaces no later link", e2e, "ALateRequestToComeBack",
		"internal/engine/connect.go", "known.linkedSince(in.Asked)", "false",
	},
	{
		8, "a damaged ticket is not printed", e2e, "NoCredentialReaches",
		"internal/wire/ticket.go", "portErr == nil", "(portErr == nil || true)",
	},
	{
		8, "the owner checks write access", engine, "TheOwnerEnforces",
		"internal/engine/respond.go", "write && !s.descriptor.Writable", "false",
	},
	{
		8, "an owner keeps to its budget", engine, "StoresUnderAWideWindow/write_to_a_store",
		"internal/engine/window.go", "left.Add(-size) < 0", "left.Add(-size) < -1<<40",
	},
	{
		8, "a peer that never reads has few chunks loaded", engine, "APeerThatNeverReads",
		"internal/engine/answers.go", "make(semaphore, storeDepth)", "make(semaphore, wire.Slots)",
	},
	{
		1, "a chunk that the owner had no room for is sent again", engine, "StoresUnderAWideWindow/write_to_a_store",
		"internal/engine/slots.go", "r.giveBack(sent)", "",
	},
	{
		8, "the owner checks read access", engine, "TheOwnerEnforces",
		"internal/engine/respond.go", "!write && !s.descriptor.Readable", "false",
	},
	{
		8, "the owner checks ranges", engine, "TheOwnerEnforces",
		"internal/engine/respond.go", "e.Off+e.Len <= s.descriptor.Size", "true",
	},
	{
		8, "objects take no plain writes", engine, "AShareOfObjects",
		"internal/engine/respond.go", "write && s.descriptor.Objects", "false",
	},
	{
		8, "the owner checks a delegated write", engine, "AShareOfObjects",
		"internal/engine/delegated.go", "s.allows(true)", "s.allows(false)",
	},
	{
		8, "offsets cannot overflow", "./internal/wire", "FuzzExtents",
		"internal/wire/extent.go", "off > math.MaxInt64-MaxBody", "off > math.MaxUint64",
	},
	{
		8, "a frame lies in its ring", "./internal/transport/shm", "FuzzConsumer",
		"internal/transport/shm/consumer_linux.go", "offset+outside > len(c.data)", "false",
	},
	{
		8, "a sender waits for credit", suite, "Shm/aFullQueueHoldsUp",
		"internal/engine/notify.go", "c.bytes < cost", "false",
	},
	{
		8, "a receiver enforces credit", engine, "APeerThatBreaksTheProtocol/tcp/notification_beyond_credit",
		"internal/engine/inbox.go", " || cost > c.granted", "",
	},
	{
		8, "handshake queues are bounded", conns, "AFullQueue",
		"internal/conn/queue.go", "q.pending.Len() >= q.capacity", "false",
	},
	{
		8, "silent connections are evicted", conns, "SilentConnectionsCannot",
		"internal/conn/queue.go", "< q.grace", "< time.Hour",
	},
	{
		8, "silent connections are evicted near the descriptor limit", conns, "NearTheDescriptorLimit",
		"internal/base/fdlimit/fdlimit.go", "if worst != nil {", "if false {",
	},
	{
		8, "the backlog of a handshake queue is bounded", conns, "TheBacklogIsBounded",
		"internal/conn/queue.go", "> backlogFactor*q.capacity", "< 0",
	},
	{
		8, "events are bounded", engine, "EventsThatNobodyReads",
		"internal/engine/event.go", "len(q.events) >= limit", "false",
	},
	{
		8, "pieces are bounded", e2e, "ACopyOfTooManyPieces",
		"internal/engine/plan/plan.go", "pieces > env.MaxPieces", "false",
	},
	{
		8, "a group's sender keeps within credit", groups, "UnexpectedMessages",
		"internal/group/tagged/send.go", " && r.creditWith(op.class)+op.Buffer.size <= wire.EagerCredit", "",
	},
	{
		8, "a group's receiver enforces credit", tagged, "ARankThatBreaksTheRules/tcp",
		"internal/group/tagged/receive.go", "r.reported.Freed[msg.class] > limit", "r.reported.Freed[msg.class] > limit<<8",
	},
	{
		8, "a short message's sender keeps within credit", tagged, "ShortMessagesKeepWithinCredit",
		"internal/group/tagged/short.go", "r.creditWith(class)+int64(len(body)) > wire.EagerCredit || ", "",
	},
	{
		8, "a short message's receiver enforces credit", tagged, "ShortMessagesKeepWithinCredit",
		"internal/group/tagged/short.go", " || !r.hasCreditFor(head.Class(), held.cost())", "",
	},

	{
		8, "pull: a write needs Write access", engine, "APulledWriteReachesOnly",
		"internal/engine/pulled.go", "s.allows(true)", "s.allows(false)",
	},
	{
		8, "pull: a write lies in its share", engine, "APulledWriteReachesOnly",
		"internal/engine/pulled.go", "case !s.holds(e):", "case false:",
	},
	{
		8, "pull: only a readable share gives keys out", engine, "APulledWriteReachesOnly",
		"internal/engine/expose.go", "if s.descriptor.Readable {", "if true {",
	},
	{
		8, "pull: an empty piece gives no key out", engine, "NoKeysToARegion",
		"internal/engine/expose.go", "s.list.Cut(list.ByteRange{Len: s.descriptor.Size})", "s.list",
	},
	{
		8, "pull: a region is one range", engine, "AnExposedRegionIsOneRange",
		"internal/wire/exposed.go", " || len(d.Keys.Ends) != 1", "",
	},
	{
		8, "pull: a layout lies in its regions", "./internal/mem/list", "FuzzDecode",
		"internal/mem/list/encode.go", "size <= regions[index].Size-off", "true",
	},
	{
		8, "an RDMA ring holds each record", rails, "FuzzConsumer",
		"internal/transport/rails/consumer.go", "int(units)*unit > len(record)", "false",
	},
	{
		8, "a write's source must opt in to mapping", gpus, "CopiesThatCannotBeMapped",
		"internal/engine/ipc/ipc.go", "!peer.MayMap(p.Src)", "peer == nil",
	},
	{
		8, "a remote key lies within its share descriptor", "./internal/wire", "FuzzKeys",
		"internal/wire/keys.go", "n == 0 || n > len(b)", "n == 0",
	},
	{
		8, "a share must opt in to mapping", e2e, "OnlyAShareThatOptsIn",
		"internal/engine/share.go", "if options.Mappable {", "if options.Readable {",
	},
	{
		8, "a mapping is sealed against writes", memfds, "NobodyElseCanWrite",
		"internal/mem/shared/file_linux.go", "unix.F_SEAL_FUTURE_WRITE", "0",
	},
	{
		8, "a layout lies in its mappings", engine, "AnOwnerWhoseLayoutLies",
		"internal/engine/ipc/layout.go", "e.Off+e.Len > e.Region.Size", "false",
	},
	{
		8, "mapping references are bounded", memfds, "ReadersLeaveTheOwner",
		"internal/base/mapref/listener.go", " || !reserveConn()", "",
	},
	{
		8, "a peer that was closed does not come back", e2e, "APeerThatWasClosedWhileItWasLost",
		"internal/engine/connect.go", "(resuming || in.Returning != \"\") && ", "resuming && ",
	},
	{
		8, "checkpoint: an index names only files in its directory", "./weights/safetensors", "FoundAlike",
		"weights/safetensors/index.go", "!fs.ValidPath(file) ||", "!fs.ValidPath(\"f\") ||",
	},
	{
		8, "checkpoint: a link stays in its directory", "./weights/safetensors", "OnlyTheLinks",
		"weights/safetensors/directory.go", " && filepath.IsLocal(below)", " && below != \"\"",
	},
	{
		1, "resharding: the sources cover every element", "./internal/weights/shard", "AMismatchIsRefused",
		"internal/weights/shard/plan.go", "len(wanted) > 0", "false",
	},
	{
		1, "resharding: a destination's shards do not overlap", "./internal/weights/shard", "AMismatchIsRefused",
		"internal/weights/shard/layout.go", "a.overlaps(b.pattern)", "false",
	},
	{
		9, "cuFile: compatibility mode is staged", cuFile, "WhatCuFileWouldNot",
		"store/gds/gds.go", "err = support.Check(&stat)", "_ = support",
	},
	{
		2, "ucx: an owner that wakes late does not poll", "./transport/ucx", "WakesLate",
		"internal/engine/rma.go", "q.queue.Rail().Manual && ", "false && ",
	},
	{
		1, "kernel: a second start does not replace a request's result", "./kernel", "AnyOfItsHandles",
		"kernel/proxy.go", "case p.active[t.prepared.request]:", "case false:",
	},
	{
		8, "ucx: a stranger's connection fails the queue", ucp, "AStranger",
		"internal/driver/ucp/ports.go", "!slices.Contains(p.expected, s.connection)", "false",
	},
	{
		8, "ucx: nothing is read until the ports have closed", ucp, "AStranger",
		"internal/driver/ucp/queue.go", "q.err != nil || !q.ports.closed", "q.err != nil",
	},
	{
		8, "ucx: the owner checks a key's access", ucp, "TestContract",
		"internal/driver/ucp/memory.go", "r.access&access != access || ", "",
	},
	{
		9, "the dialer keeps the reason", e2e, "Containers/port_alone",
		"internal/conn/negotiate.go", "link.Fallback = fallbackError(try.Fallback)", "",
	},
	{
		9, "the acceptor is told it", suite, "Shm/thePathAndAnyFallback",
		"internal/conn/accept.go", "fallbackError(try.Fallback)", "nil",
	},
	{
		9, "a failed mapping is reported", gpus, "CopiesThatCannotBeMapped",
		"internal/engine/work.go", "r.fallback.Store(why)", "",
	},
}
