"""What frozen peers cannot do when they wake."""

import time

import pytest

from .kit import eventually

SIZE = 4 << 20
CHUNK = 512 << 10  # what an owner that is frozen in the middle of a copy may finish
ZEROS, ONES = bytes(SIZE), b"\1" * SIZE


def freeze_in_a_transfer(initiator, owner, way):
    """Freezes the initiator in a transfer of ones. Its next answer is the transfer's result."""
    source, destination = (initiator, owner) if way == "write" else (owner, initiator)
    source.memory[:] = ONES
    # The buffer goes over many times, but for its last byte, which shows that the transfer has not ended.
    local, remote = ([peer.base] * 128 + [peer.base + SIZE - 1] for peer in (initiator, owner))
    lengths = [SIZE - 1] * 128 + [1]
    for _ in range(20):
        destination.memory[:] = ZEROS
        initiator.tell(f"engine.batch_transfer_sync_{way}({owner.name!r}, {local}, {remote}, {lengths})")
        eventually(lambda: destination.memory[0])
        initiator.freeze()
        time.sleep(0.1)  # for the owner to take what has been sent
        if not destination.memory[-1]:
            return
        initiator.thaw()
        assert initiator.answer() == 0
    pytest.fail("every transfer ended before it could be frozen")


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("way", ["write", "read"])
def test_unregistering_is_a_fence_even_if_the_buffer_is_registered_again(spawn, monkeypatch, transport, way):
    monkeypatch.setenv("FERRY_TRANSPORT", transport)
    initiator, owner = spawn(ZEROS), spawn(ZEROS)
    freeze_in_a_transfer(initiator, owner, way)

    assert owner.ask("engine.unregister_memory(base)") == 0
    owner.memory[:] = reused = b"\2" * SIZE
    assert owner.ask(f"engine.register_memory(base, {SIZE})") == 0
    initiator.thaw()
    assert initiator.answer() == -1
    assert owner.memory[:].count(2) == SIZE
    assert initiator.memory[:].count(2) == 0

    assert initiator.ask(f"engine.transfer_sync_read({owner.name!r}, base, {owner.base}, {SIZE})") == 0
    assert initiator.memory[:] == reused


def test_transfers_that_have_timed_out_move_no_more_bytes(spawn, monkeypatch):
    monkeypatch.setenv("MC_TRANSFER_TIMEOUT", "5")  # the least
    writer, reader, owner = spawn(ZEROS), spawn(ZEROS), spawn(ZEROS)
    assert reader.ask(f"engine.send_probe({owner.name!r})") == 0
    freeze_in_a_transfer(writer, owner, "write")
    owner.freeze()
    writer.thaw()  # and fills the ring, which holds several chunks
    batch = reader.ask(f"engine.batch_transfer_async_read({owner.name!r}, [base], [{owner.base}], [{SIZE}])")
    assert reader.ask(f"engine.transfer_check_status({batch})") == 0

    assert writer.answer() == -1
    owner.memory[:] = b"\2" * SIZE
    assert eventually(lambda: reader.ask(f"engine.transfer_check_status({batch})")) == -2
    owner.thaw()

    # A write follows all earlier ones.
    assert writer.ask(f"engine.transfer_sync_write({owner.name!r}, base, {owner.base}, 1)") == 0
    assert reader.ask(f"engine.send_probe({owner.name!r})") == 0
    assert owner.memory[1:].count(1) <= CHUNK
    assert reader.memory[:].count(0) == SIZE
