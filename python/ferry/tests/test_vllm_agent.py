"""The agent of vLLM's connectors, on what real servers cannot be made to do on a CPU. engines/ has the servers."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest
from fake_gpu import content, enter

import ferry

np = pytest.importorskip("numpy")

from ferry.vllm._kv.agent import Agent  # noqa: E402

LAYERS, BLOCKS, PAGE = 3, 64, 4096
MINE, YOURS = list(range(1, 61, 3)), list(range(60, 20, -2))  # a request's blocks on the two sides


class Worker:
    """Calls an agent as vLLM's worker does."""

    def __init__(self, name, page=PAGE, on_gpu=None):
        self.agent = Agent(name, "UCX", is_source=True)
        self.pool = np.random.default_rng(list(name.encode())).integers(0, 256, (LAYERS, BLOCKS, page), np.uint8)
        self.address, self.kind = self.pool.ctypes.data, "DRAM"
        if on_gpu:
            self.address, self.kind = on_gpu.array(self.pool.nbytes).at, "VRAM"
        self.registration = self.agent.get_reg_descs([(self.address, self.pool.nbytes, 0, "")], self.kind)
        self.agent.tensors.append(self.pool)
        self.agent.register_memory(self.registration)
        if on_gpu:
            self.agent._agent.copy(self.region().all(), self.agent._agent.register(self.pool).all())
        self.local = self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", self.rows(self.address), self.kind)
        self.agent.lay_out(self.rows(self.address), BLOCKS)

    def region(self):
        return self.agent._regions[self.address]

    def rows(self, address):
        page = self.pool.shape[2]
        return np.array(
            [(address + layer * BLOCKS * page, page, 0, page, BLOCKS) for layer in range(LAYERS)], np.uint64
        )

    def blocks(self, which):
        return np.frombuffer(content(self.agent._agent, self.region()), np.uint8).reshape(self.pool.shape)[:, which]

    def share(self, name, access, blocks=MINE):
        self.agent.shares.announce(name)
        self.agent.share(name, blocks, access)

    def meet(self, metadata, address):
        self.remote = self.agent.prep_xfer_dlist(self.agent.add_remote_agent(metadata), self.rows(address), self.kind)

    def start(self, operation, name, blocks=YOURS):
        layers = np.arange(LAYERS)[:, None] * BLOCKS
        ours, theirs = (layers + blocks).ravel(), (layers + np.arange(len(blocks))).ravel()
        with self.agent.through(name):
            transfer = self.agent.make_prepped_xfer(operation, self.local, ours, self.remote, theirs, b"done")
        self.agent.transfer(transfer)
        return transfer

    def close(self):
        self.agent.close()


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


@contextmanager
def two_workers():
    with closing(Worker("owner")) as owner, closing(Worker("peer")) as peer:
        peer.meet(owner.agent.get_agent_metadata(), owner.address)
        yield owner, peer


@pytest.fixture
def workers():
    with two_workers() as made:
        yield made


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_an_early_peer_waits_and_moves_only_the_requests_blocks(workers, operation):
    owner, peer = workers
    expected = [owner.pool.copy(), peer.pool.copy()]
    if operation == "READ":
        expected[1][:, YOURS] = owner.pool[:, MINE]
    else:
        expected[0][:, MINE] = peer.pool[:, YOURS]
    owner.agent.shares.announce("a")
    transfer = peer.start(operation, "a")
    time.sleep(0.05)
    assert peer.agent.check_xfer_state(transfer) == "PROC"

    owner.agent.share("a", MINE, ferry.Access[operation])
    until(transfer.poll)
    assert np.array_equal([owner.pool, peer.pool], expected)
    assert until(lambda: owner.agent.get_new_notifs()[""]) == [b"done"]
    assert transfer.telemetry[2:] == (LAYERS * len(MINE) * PAGE, LAYERS * len(MINE))


@pytest.mark.parametrize("when", ["before it comes", "while it waits", "before the share is made"])
def test_a_peer_fails_once_the_share_is_closed(workers, when):
    owner, peer = workers
    before = peer.pool.copy()
    owner.agent.shares.announce("a")
    if when == "before it comes":
        owner.agent.share("a", MINE, ferry.READ)
    transfer = peer.start("READ", "a") if when == "while it waits" else None
    time.sleep(0.05)
    owner.agent.shares.close("a")
    if when == "before the share is made":
        owner.agent.share("a", MINE, ferry.READ)
        time.sleep(0.05)
    with pytest.raises(ferry.RevokedError, match="no longer holds the blocks of request a"):
        until((transfer or peer.start("READ", "a")).poll)
    assert np.array_equal(peer.pool, before)


def test_a_transfer_that_is_released_while_it_waits_never_starts(workers):
    owner, peer = workers
    before = peer.pool.copy()
    owner.agent.shares.announce("a")
    peer.agent.release_xfer_handle(peer.start("READ", "a"))
    owner.agent.share("a", MINE, ferry.READ)
    until(peer.start("READ", "a", [0]).poll)
    time.sleep(0.1)
    assert np.array_equal(peer.pool[:, 1:], before[:, 1:])


def test_deregistering_for_sleep_ends_every_share(workers):
    owner, peer = workers
    owner.agent.shares.announce("a")
    transfer = peer.start("READ", "a")
    owner.agent.deregister_memory(owner.registration)
    with pytest.raises(ferry.RevokedError):
        until(transfer.poll)


def test_a_share_that_cannot_be_made_fails_its_peer(workers, caplog):
    owner, peer = workers
    owner.share("a", ferry.READ, [BLOCKS])
    with pytest.raises(ferry.RevokedError):
        until(peer.start("READ", "a").poll)
    assert "the blocks of request a cannot be shared" in caplog.text


def test_nixls_metadata_is_refused(workers):
    with pytest.raises(ferry.InvalidError, match="both must have the same kv_connector"):
        workers[0].agent.add_remote_agent(b"nixlSerDes|")


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_scattered_blocks_are_not_staged_on_nics(on_nics, operation):
    with two_workers() as (owner, peer):
        owner.share("a", ferry.Access[operation])
        transfer = peer.start(operation, "a")
        until(transfer.poll)
        assert (transfer._request.stats.path, transfer.fallback) == ("fabric", None)
        assert np.array_equal(owner.pool[:, MINE], peer.pool[:, YOURS])


@contextmanager
def peer_process(owner, *arguments):
    """Is a process that makes a transfer for each line "OPERATION NAME" that it is given."""
    command = [sys.executable, __file__, str(owner.pool.shape[2]), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        try:
            print(owner.agent.get_agent_metadata().hex(), owner.address, file=process.stdin)
            yield process
        finally:
            process.kill()


def test_a_writer_that_is_frozen_half_way_lands_no_late_byte():
    with closing(Worker("owner", 1 << 20)) as owner, peer_process(owner) as writer:
        first, last = owner.pool[0, MINE[0]], owner.pool[-1, MINE[-1]]
        for attempt in map(str, range(50)):
            owner.pool[:] = 0
            owner.share(attempt, ferry.WRITE)
            print("WRITE", attempt, file=writer.stdin)
            until(lambda: first[:64].any())
            writer.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
            owner.agent.shares.close(attempt)
            half_way = not last[-64:].any()
            owner.pool[:] = 0
            writer.send_signal(signal.SIGCONT)
            outcome = writer.stdout.readline()
            assert not owner.pool.any()
            if half_way:
                assert outcome.startswith("RevokedError")
                return
    pytest.fail("the writer always finished before it was frozen")


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_gpus_of_one_host_copy_by_a_mapping(gpu, operation):
    with closing(Worker("owner", on_gpu=gpu)) as owner, peer_process(owner, gpu.driver._name) as peer:
        for name in "ab":
            owner.share(name, ferry.Access[operation])
            print(operation, name, file=peer.stdin)
            assert peer.stdout.readline().split() == ["cuda", "None", owner.blocks(MINE).tobytes().hex()]
            owner.agent.shares.close(name)


def serve(page, library=None):
    worker = Worker("peer", int(page), library and enter(ctypes.CDLL(library))[0])
    metadata, address = input().split()
    worker.meet(bytes.fromhex(metadata), int(address))
    for line in sys.stdin:
        transfer = worker.start(*line.split())
        try:
            until(transfer.poll)
            moved = worker.blocks(YOURS).tobytes().hex() if library else ""
            print(transfer._request.stats.path, transfer.fallback, moved, flush=True)
        except ferry.Error as error:
            print(type(error).__name__, flush=True)
        transfer.close()


if __name__ == "__main__":
    serve(*sys.argv[1:])
