import array
import asyncio
import contextlib
import gc
import os
import signal
import socket
import threading
import time
import weakref
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferry


@pytest.fixture
def silent(other):
    """The ticket of a port on loopback that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield other.ticket.replace(other.address, f"127.0.0.1:{server.getsockname()[1]}")


@pytest.fixture
def patient():
    with ferry.Agent("patient", peer_timeout=1000, settings={"FERRY_TRANSPORT": "tcp"}) as agent:
        yield agent


def interrupted(wait, press=lambda: os.kill(os.getpid(), signal.SIGINT)):
    """Presses Ctrl-C from another thread, which can run only if the wait releases the GIL."""
    timer = threading.Timer(0.1, press)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            wait()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


def assert_cancelled(request):
    with pytest.raises(ferry.CancelledError):
        request.poll()


def test_a_transfer_is_active_until_it_ends(other, stuck):
    assert not stuck.poll()
    with pytest.raises(ferry.ActiveError):
        stuck.start()
    other.notifications()
    stuck.wait()
    assert stuck.poll()


def test_polls_that_find_nothing_do_not_enter_go(agent, other, stuck):
    gc.collect()  # or finalizers might make calls
    counts = []
    for _ in range(3):
        time.sleep(0.001)  # or else it would count as spinning
        assert (stuck.poll(), agent.notifications()) == (False, [])
        counts.append(ferry._native.crossings())
    assert counts[0] == counts[2]

    other.peers()[0].notify(b"now")
    assert [notification.data for notification in agent.notifications()] == [b"now"]
    stuck.cancel()
    assert_cancelled(stuck)
    agent.close()
    with pytest.raises(ferry.ClosedError):
        agent.notifications()


def test_a_thread_that_spins_on_an_empty_inbox_lets_others_run(program):
    program("""
        import ferry, sys, threading, time
        agent, ran = ferry.Agent("agent"), []
        agent.notifications()
        sys.setswitchinterval(1000)  # so that only a call can give up the GIL
        threading.Thread(target=lambda: ran.append(time.sleep(0.01))).start()
        deadline = time.monotonic() + 10
        while not ran and time.monotonic() < deadline:
            agent.notifications()
        assert ran
    """)


def test_a_wait_for_a_notification_ends_once_closing_has_begun(agent):
    async def main():
        assert agent.notifications() == []
        closing = asyncio.ensure_future(agent.close_async())
        await asyncio.sleep(0)  # which begins it, and it cannot end while this holds the loop
        with pytest.raises(ferry.ClosedError):
            agent.next_notification(10)
        await closing

    asyncio.run(main())


def test_a_poll_sees_a_notification_that_a_wait_has_left(other, peer):
    async def main():
        waiter = asyncio.ensure_future(other.next_notification_async())
        await asyncio.sleep(0)
        peer.notify(b"left")
        time.sleep(0.01)  # for the wait to take it from the agent's queue
        waiter.cancel()

    asyncio.run(main())
    other.next_event(0)
    with pytest.raises(ferry.TimeoutError):
        other.next_event(0)
    assert other.next_notification(0).data == b"left"


def test_a_timeout_ends_the_transfer_and_the_request_starts_again(stuck):
    with pytest.raises(TimeoutError, match="within"):
        stuck.wait(0.01)
    assert_cancelled(stuck)
    stuck.start().wait()


def test_ctrl_c_ends_the_transfer_before_it_is_raised(stuck):
    interrupted(stuck.wait)
    assert_cancelled(stuck)


def test_ctrl_c_interrupts_the_other_waits(patient, peer, silent):
    interrupted(patient.next_notification)
    interrupted(patient.next_message)
    interrupted(peer.wait_closed)
    interrupted(lambda: peer.open("never", wait=True))
    interrupted(lambda: patient.connect(silent))


def test_ctrl_c_interrupts_an_agent_that_waits_for_etcd():
    def interrupt(*_):
        caller = accepting.result()[0]
        caller.setblocking(False)
        with caller, contextlib.suppress(BlockingIOError):
            assert all(caller.recv(4096) for _ in range(100)), "the agent had given up before Python saw the signal"
        raise KeyboardInterrupt

    with socket.create_server(("127.0.0.1", 0)) as etcd, ThreadPoolExecutor() as pool:
        etcd.settimeout(30)
        accepting, before = pool.submit(etcd.accept), signal.signal(signal.SIGUSR1, interrupt)
        interrupted(
            lambda: ferry.Agent("listed", settings={"FERRY_ETCD_ENDPOINTS": f"127.0.0.1:{etcd.getsockname()[1]}"}),
            lambda: accepting.result() and os.kill(os.getpid(), signal.SIGUSR1),
        )
        signal.signal(signal.SIGUSR1, before)


def test_timeouts_end_the_other_waits(patient, silent):
    with pytest.raises(ferry.TimeoutError, match="connect"):
        patient.connect(silent, timeout=0.05)
    with pytest.raises(ferry.TimeoutError):
        patient.next_notification(0)


def test_another_thread_can_end_a_wait(agent, stuck):
    with ThreadPoolExecutor(2) as threads:
        transfer, notification = threads.submit(stuck.wait), threads.submit(agent.next_notification)
        stuck.cancel()
        assert isinstance(transfer.exception(30), ferry.CancelledError)
        agent.close()
        assert isinstance(notification.exception(30), ferry.ClosedError)


def test_many_copies_are_awaited_at_once_with_no_thread(agent, other):
    source = os.urandom(300)

    async def main():
        peer = await agent.connect_async(other.ticket)
        remote, local = (await peer.open_async("s")).blocks(1), agent.alloc(300)
        await peer.notify_async(b"")
        await other.next_notification_async()
        for _ in range(2):
            await peer.notify_async(bytes(4 << 20))
        pieces = local.blocks(1)
        copies = asyncio.gather(*(agent.copy_async(pieces[i], remote[i], notify=b"%d" % i) for i in range(300)))
        await asyncio.sleep(0.01)
        assert (copies.done(), threading.active_count()) == (False, threads)
        received = [(await other.next_notification_async()).data for _ in range(302)]
        await copies
        assert (local.view(), received[2:]) == (source, [b"%d" % i for i in range(300)])

    threads = threading.active_count()
    with other.share(other.register(source).all(), ferry.READ, name="s"):
        asyncio.run(main())


def test_an_await_does_not_poll(stuck, other):
    polls = []

    async def main():
        waiter = asyncio.ensure_future(stuck)
        await asyncio.sleep(0)
        calls, wait = ferry._native.crossings(), ferry._native.wait
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ferry._native, "wait", lambda *arguments: polls.append(arguments) or wait(*arguments))
            await asyncio.sleep(0.2)
        assert (polls, ferry._native.crossings()) == ([], calls)
        other.notifications()
        await waiter

    gc.collect()  # or finalizers might make calls
    asyncio.run(main())


def test_cancelling_an_await_ends_the_transfer(stuck, patient, silent):
    for waiter in (stuck.wait_async(), patient.connect_async(silent)):
        with pytest.raises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(waiter, 0.02))
    assert_cancelled(stuck)


def test_a_cancelled_await_loses_no_notification(other, peer):
    async def main():
        for i in range(20):
            waiter = asyncio.create_task(other.next_notification_async())
            await asyncio.sleep(0)
            peer.notify(b"%d" % i)  # while the loop stands still
            waiter.cancel()
            await asyncio.wait([waiter])
            assert [n.data for n in other.notifications()] == [b"%d" % i]

    asyncio.run(main())


def test_ctrl_c_loses_no_notification(other, peer):
    def interrupt_and_notify():
        os.kill(os.getpid(), signal.SIGINT)
        peer.notify(b"just after")

    interrupted(other.next_notification, interrupt_and_notify)
    assert other.next_notification(0).data == b"just after"


def test_shares_peers_and_events_can_be_awaited(agent, other, peer):
    async def main():
        share = agent.share(agent.alloc(1).all(), ferry.READ, ttl=0.02)
        await share.wait_closed_async()
        assert share.wait_closed(0)
        assert (await agent.next_event_async()).kind == ferry.EventKind.PEER_JOINED
        asyncio.get_running_loop().call_soon(other.close)
        _, event = await asyncio.gather(peer.wait_closed_async(), agent.next_event_async())
        assert event.kind == ferry.EventKind.PEER_LEFT

    asyncio.run(main())


def test_a_loop_that_has_ended_keeps_no_descriptor(agent):
    def descriptors_after_a_loop():
        with pytest.raises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(agent.next_notification_async(), 0.001))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = descriptors_after_a_loop()
    assert descriptors_after_a_loop() <= before


def test_poll_leaves_the_transfer_going_however_it_ends(other, stuck):
    async def main():
        assert not await stuck.poll_async()
        assert not await stuck.poll_async(0.01)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stuck.poll_async(None), 0.01)
        asyncio.get_running_loop().call_later(0.01, other.notifications)
        assert await stuck.poll_async(30)

    assert not stuck.poll(0.06)
    interrupted(lambda: stuck.poll(None))
    with pytest.raises(ferry.RangeError, match="not a number"):
        stuck.poll(float("nan"))
    asyncio.run(main())
    assert stuck.poll(None)


def test_a_transfer_that_poll_has_left_keeps_its_memory(agent, other, peer, stuck):
    memory = array.array("b", bytes(4))
    alive = weakref.ref(memory)
    with other.share(other.register(b"kept").all(), ferry.READ) as share:
        request = agent.prepare(agent.register(memory).all(), peer.open(share.name).all()).start(notify=b"behind")
        assert not request.poll(0.01)
        del memory
        gc.collect()
        other.notifications()
        assert request.poll(30)
    assert alive().tobytes() == b"kept"
    del request
    assert alive() is None


def test_open_can_wait_for_a_share(other, peer):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(peer.open_async("later", wait=True), 0.01)
        opening = asyncio.create_task(peer.open_async("later", wait=True))
        await asyncio.sleep(0.02)
        with other.share(other.alloc(5).all(), ferry.READ, name="later"):
            assert (await opening).size == 5

    with pytest.raises(ferry.TimeoutError, match='wait for share "late" of peer "there": timed out'):
        peer.open("late", wait=True, timeout=0.02)
    with pytest.raises(ferry.LimitError):
        peer.open("x" * 2000, wait=True)
    with ThreadPoolExecutor(1) as thread:
        opening = thread.submit(peer.open, "late", wait=True, timeout=30)
        with pytest.raises(futures.TimeoutError):
            opening.result(0.02)
        with other.share(other.alloc(3).all(), ferry.READ, name="late"):
            assert opening.result().size == 3
    asyncio.run(main())


@pytest.mark.parametrize(("closed", "kind"), [("other", ferry.PeerLostError), ("agent", ferry.ClosedError)])
def test_a_wait_for_a_share_ends_with_either_agent(peer, request, closed, kind):
    timer = threading.Timer(0.02, request.getfixturevalue(closed).close)
    timer.start()
    with pytest.raises(kind):
        peer.open("never", wait=True, timeout=30)
    timer.join()


def summary(message):
    return message.peer.name, message.data if isinstance(message, ferry.Notification) else message.kind.name


@pytest.mark.parametrize("way", ["blocking", "asyncio"])
def test_messages_come_in_the_order_of_their_arrival(agent, way):
    def take():
        return agent.next_message(30) if way == "blocking" else asyncio.run(agent.next_message_async())

    def visit(name):
        with ferry.Agent(name) as visitor:
            peer = visitor.connect(agent.ticket)
            peer.notify(b"1")
            peer.notify(b"2")
        return [(name, what) for what in ("PEER_JOINED", b"1", b"2", "PEER_LEFT")]

    with ThreadPoolExecutor(1) as thread:
        for _ in range(10):  # while it waits
            visiting = thread.submit(visit, "live")
            assert [summary(take()) for _ in range(4)] == visiting.result()

    # An agent's own Peer.close returns once PEER_LEFT is queued.
    wanted = []
    for name in "abc":
        with ferry.Agent(name) as visitor:
            visitor.connect(agent.ticket).notify(b"1")
            agent.peers()[0].close()
        wanted += [(name, "PEER_JOINED"), (name, b"1"), (name, "PEER_LEFT")]
    assert [summary(take()) for _ in wanted] == wanted
    with pytest.raises(ferry.TimeoutError):
        agent.next_message(0.01)


def test_a_wait_for_a_message_that_is_given_up_leaves_it_for_any_other(other, peer):
    async def main():
        waiter = asyncio.create_task(other.next_message_async())
        await asyncio.sleep(0)
        peer.notify(b"kept")  # while the loop stands still
        other.peers()[0].close()
        waiter.cancel()
        await asyncio.wait([waiter])

    assert summary(other.next_message(30)) == ("here", "PEER_JOINED")
    asyncio.run(main())
    assert other.next_notification(0).data == b"kept"
    assert summary(other.next_message(0)) == ("here", "PEER_LEFT")


def test_closing_the_agent_ends_a_wait_for_a_message(agent):
    async def main():
        asyncio.get_running_loop().call_later(0.01, agent.close)
        await agent.next_message_async()

    with pytest.raises(ferry.ClosedError):
        asyncio.run(main())


def test_async_with_closes_everything(other):
    memory = bytearray(4)

    async def main():
        async with ferry.Agent("here") as agent:
            async with (
                other.share(other.register(b"data").all(), ferry.READ) as share,
                await agent.connect_async(other.ticket) as peer,
                await peer.open_async(share.name) as remote,
                agent.prepare(agent.register(memory).all(), remote.all()) as request,
            ):
                await request.start()
            assert isinstance(peer.error, ferry.ClosedError)
            for use in (request.start, remote.all, lambda: share.renew(1)):
                with pytest.raises(ferry.ClosedError):
                    use()
        with pytest.raises(ferry.ClosedError):
            agent.alloc(1)
        await agent.close_async()

    asyncio.run(main())
    assert memory.pop() == ord("a")  # which it refuses while it is registered


def test_a_close_that_is_cancelled_has_still_closed(agent, stuck, monkeypatch):
    async def never_done(handle):
        await asyncio.Event().wait()

    async def main():
        closing = asyncio.create_task(agent.close_async())
        await asyncio.sleep(0.01)
        assert closing.cancel()
        await asyncio.wait([closing])

    memory = bytearray(4)
    region = agent.register(memory)
    monkeypatch.setattr(ferry._waiting, "wait_async", never_done)
    asyncio.run(main())
    memory.clear()  # which it refuses while it is registered
    for use in (stuck.poll, region.all):
        with pytest.raises(ferry.ClosedError):
            use()
