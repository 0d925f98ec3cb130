"""One process writes KV blocks into another's pool, with Mooncake's API. It runs on Mooncake and on Ferry alike."""

import multiprocessing

import numpy as np
from mooncake.engine import TransferEngine

BLOCKS, BLOCK_BYTES = 64, 4096


def start():
    engine, pool = TransferEngine(), np.zeros((BLOCKS, BLOCK_BYTES), np.uint8)
    if engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") or engine.register_memory(pool.ctypes.data, pool.size):
        raise SystemExit("the engine did not start")
    return engine, pool


def prefill(decoder, free):
    engine, pool = start()
    pool[:] = np.arange(BLOCKS)[:, None]
    blocks = [pool[block].ctypes.data for block in (5, 17, 3)]
    raise SystemExit(engine.batch_transfer_sync_write(decoder, blocks, free, [BLOCK_BYTES] * len(blocks)))


if __name__ == "__main__":
    engine, pool = start()
    name, free = f"127.0.0.1:{engine.get_rpc_port()}", [pool[block].ctypes.data for block in (0, 1, 2)]
    writer = multiprocessing.get_context("spawn").Process(target=prefill, args=(name, free))
    writer.start()
    writer.join()
    engine.unregister_memory(pool.ctypes.data)
    if writer.exitcode or (pool[:3].T != [5, 17, 3]).any():
        raise SystemExit("the blocks did not arrive")
    print("received blocks", pool[:3, 0])
