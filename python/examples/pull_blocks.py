"""One process shares the blocks of a prompt, and another reads them into its own pool."""

import multiprocessing

import ferry

BLOCK = 4096


def prefill(pipe):
    with ferry.Agent("prefill") as agent:
        pool = agent.alloc(256 * BLOCK)
        pool.view()[:] = b"".join(bytes([block]) * BLOCK for block in range(256))
        with agent.share(pool.blocks(BLOCK).pick([7, 200, 42]), ferry.READ, ttl=30) as share:
            pipe.send((agent.ticket, share.name))
            peer, data = agent.next_notification(timeout=30)
        print(f"{peer.name} is done with {data.decode()}")
        pipe.recv()


def decode(ticket, share):
    with ferry.Agent("decode") as agent:
        memory = bytearray(8 * BLOCK)
        pool = agent.register(memory)
        peer = agent.connect(ticket)
        with peer.open(share) as remote:
            agent.copy(pool.blocks(BLOCK).pick([5, 0, 3]), remote.all(), notify=b"request 17")
        if memory != b"".join(bytes([block]) * BLOCK for block in (200, 0, 0, 42, 0, 7, 0, 0)):
            raise SystemExit("the blocks are wrong")
        print(f"pulled {remote.size} bytes by {peer.path}")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    other = multiprocessing.get_context("spawn").Process(target=prefill, args=(theirs,), daemon=True)
    other.start()
    theirs.close()
    decode(*ours.recv())
    ours.send("goodbye")
    other.join()
    raise SystemExit(other.exitcode)
