"""What single calls return or raise, on NIXL and on Ferry."""

import copy
import os
import socket

import numpy as np
import pytest

import nixl
from nixl import nixl_agent, nixl_agent_config

from .kit import ON_NIXL, Pair, row, run

INVALID, BACKEND = nixl.nixlInvalidParamError, nixl.nixlBackendError
NOT_FOUND, MISMATCH = nixl.nixlNotFoundError, nixl.nixlMismatchError
WORKS = object()
CRASHES = object()  # or reads memory that is not its own, so it is not tried

SAME = {
    # Agents and back ends
    'nixl_agent("")': ValueError,
    "nixl_agent_config(sync_mode=1)": TypeError,
    'list(nixl_agent("x", nixl_agent_config(backends=["NONE", "POSIX"])).backends)': ["POSIX"],
    'nixl_agent("x", nixl_agent_config(num_threads=2, backends=["UCX", "POSIX"])).backend_options': {
        "UCX": {"num_threads": "2"},
        "POSIX": {},
    },
    'agent.create_backend("UCX")': INVALID,
    'agent.create_backend("NONE")': NOT_FOUND,
    'agent.agent.getPluginParams("NONE")': NOT_FOUND,
    'agent.get_plugin_mem_types("POSIX"), agent.plugin_mem_types["POSIX"]': (["DRAM_SEG", "FILE_SEG"],) * 2,
    'agent.get_backend_mem_types("UCX")': ["DRAM_SEG", "VRAM_SEG"],
    'agent.get_plugin_mem_types("NONE"), agent.get_plugin_params("NONE")': ([], {}),
    'agent.get_backend_mem_types("POSIX"), agent.get_backend_params("POSIX")': ([], {}),
    "str(nixl.DRAM_SEG), nixl.DRAM_SEG == 0, bool(nixl.NIXL_SUCCESS)": ("nixl_mem_t.DRAM_SEG", True, True),
    # An agent that reaches no other
    'bare.register_memory([(X, 8, 0, "")], "DRAM")': NOT_FOUND,
    'bare.prep_xfer_dlist("", [(X, 8, 0)], "DRAM")': NOT_FOUND,
    "bare.get_agent_metadata()": INVALID,
    "bare.get_new_notifs()": BACKEND,
    'bare.send_notif("owner", b"")': BACKEND,
    "bare.add_remote_agent(owner.get_agent_metadata())": BACKEND,
    'bare.remove_remote_agent("owner"), bare.check_remote_metadata("owner")': (None, False),
    'bare.make_connection("owner")': NOT_FOUND,
    "bare.send_local_metadata()": INVALID,
    "bare.invalidate_local_metadata()": INVALID,
    'bare.fetch_remote_metadata("owner")': INVALID,
    "posix.get_agent_metadata()": INVALID,
    "posix.update_notifs()": BACKEND,
    # Registration
    'agent.register_memory([(X, 8, 0)], "DRAM")': TypeError,
    'agent.register_memory([(X, 8, 0, "")])': TypeError,
    'agent.register_memory([(X, 8, 0, "")], "DRAM", backends=["POSIX"])': KeyError,
    'agent.register_memory([(X, 8, 0, "")], "VRAM")': BACKEND,
    'agent.register_memory([(0, 8, 0, "")], "FILE")': NOT_FOUND,
    'posix.register_memory([(0, 8, 0, "ro:/no/such/file")], "FILE")': BACKEND,
    'agent.deregister_memory(agent.get_reg_descs([(X, 8, 0, "")], "DRAM"))': NOT_FOUND,
    "agent.deregister_memory(descs((X, 400, 0)))": TypeError,
    "agent.deregister_memory(nixl.nixlRegDList(nixl.DRAM_SEG))": None,
    'query("x" * 5000, "", "/no/such/file", THIS + "/below", "ro:" + THIS, "a\\0b")': [None] * 6,
    "query(THIS)": [{key: str(int(getattr(os.stat(__file__), "st_" + key))) for key in ("size", "mode", "mtime")}],
    'agent.query_memory([(0, 0, 0, THIS)], "UCX", "FILE")': nixl.nixlNotSupportedError,
    'agent.query_memory([(0, 0, 0, THIS)], "POSIX", "FILE")': ValueError,
    # Metadata and notifications
    "agent.add_remote_agent(bytearray(owner.get_agent_metadata()))": b"owner",
    "agent.add_remote_agent(agent.get_agent_metadata())": INVALID,
    "agent.add_remote_agent(owner.get_agent_metadata()[:20])": MISMATCH,
    'agent.add_remote_agent("text")': MISMATCH,
    "agent.add_remote_agent(None)": TypeError,
    'agent.get_partial_agent_metadata(agent.get_reg_descs([(X, 8, 0, "")], "DRAM"))': NOT_FOUND,
    '[agent.check_remote_metadata(name) for name in ("owner", "agent", "nobody")]': [True, True, False],
    '[agent.check_remote_metadata("owner", descs((Y, size, 0))) for size in (400, 401)]': [True, False],
    'agent.agent.checkRemoteMD("nobody", descs((Y, 8, 0)))': nixl.NIXL_ERR_NOT_FOUND,
    'agent.agent.invalidateRemoteMD("nobody")': nixl.NIXL_ERR_NOT_FOUND,
    'agent.agent.invalidateRemoteMD("agent")': nixl.NIXL_ERR_INVALID_PARAM,
    'agent.make_connection("owner")': None,
    'agent.make_connection("nobody")': NOT_FOUND,
    "owner.send_partial_agent_metadata(pair.registered)": INVALID,
    "agent.send_local_metadata()": INVALID,
    'agent.fetch_remote_metadata("owner")': INVALID,
    'agent.send_notif("nobody", b"")': NOT_FOUND,
    'agent.send_notif("owner", 5)': TypeError,
    # Descriptors
    "agent.get_xfer_descs([(1, 2, 3)])": None,
    'agent.get_xfer_descs([(1, 2)], "DRAM")': None,
    'agent.get_xfer_descs([[1, 2, 3]], "DRAM")': None,
    'agent.get_xfer_descs(np.ones((2, 4), np.uint64), "DRAM")': None,
    "agent.get_xfer_descs(pair.registered)": None,
    'agent.get_reg_descs([(1, 2, 3)], "DRAM")': None,
    'agent.get_remote_descs([(1, 2, 3)], "VRAM")': None,
    'agent.get_remote_descs([(1, 2, 3, "owner")], "VRAM")[0]': (1, 2, 3, "owner"),
    "descs()": IndexError,
    "descs((1, 2, 3), (1, 2))": ValueError,
    'agent.get_xfer_descs([(1, 2, 3)], "SRAM")': KeyError,
    'agent.get_xfer_descs(np.ones((2, 3), np.int32), "DRAM")': ValueError,
    "descs((1, 2, 3)).remDesc(1)": IndexError,
    "descs((1, 2, 3)).index((1, 2, 4))": NOT_FOUND,
    "len(descs((1, 2, 3)))": TypeError,
    "hash(descs((1, 2, 3)))": TypeError,
    "copy.deepcopy(descs((1, 2, 3)))[0]": (1, 2, 3),
    # Prepared lists
    'agent.prep_xfer_dlist("nobody", [(Y, 8, 0)], "DRAM")': NOT_FOUND,
    'agent.prep_xfer_dlist("owner", [(Y, 401, 0)], "DRAM")': NOT_FOUND,
    'agent.prep_xfer_dlist("owner", [(Y, 8, 1)], "DRAM")': NOT_FOUND,
    'agent.prep_xfer_dlist("owner", [(Y, 8, 0)], "VRAM")': NOT_FOUND,
    'agent.prep_xfer_dlist("owner", [(Y, 8, 0)])': TypeError,
    'agent.prep_xfer_dlist("owner", np.zeros((2, 4), np.uint64), "DRAM")': TypeError,
    'agent.prep_xfer_dlist("owner", np.zeros((2, 5), np.uint64))': ValueError,
    'agent.prep_xfer_dlist("owner", np.zeros((2, 5)), "DRAM")': ValueError,
    "strided(Y, 8, 0, 8, 50)": WORKS,
    "strided(Y, 8, 0, 8, 51)": NOT_FOUND,
    "strided(Y, 8, 0, 8, 0)": NOT_FOUND,
    "strided(Y, 8, 0, 7, 2)": NOT_FOUND,
    "agent.prep_mem_view(descs((X, 8, 0)))": BACKEND,
    # Transfers
    'agent.make_prepped_xfer("COPY", 0, [], 0, [])': KeyError,
    "pick([], [])": INVALID,
    "pick([0], [0, 1])": INVALID,
    "pick([0], [4])": INVALID,
    "pick([-1], [0])": INVALID,
    "pick([4], [0])": INVALID,
    "pick(np.zeros((1, 1), np.int32), [0])": ValueError,
    'pick([0], [0], backends=["POSIX"])': KeyError,
    "run(agent, pick(range(2), (0, 1)))": None,
    "run(agent, pick(np.array([0.0]), np.array([1], np.uint8)))": None,
    'agent.make_prepped_xfer("READ", remote, [0], local, [0])': INVALID,
    'agent.make_prepped_xfer("READ", local, [0], local, [0])': INVALID,
    "agent.check_xfer_state(pick([0], [0]))": nixl.nixlNotPostedError,
    "agent.get_xfer_telemetry(pick([0], [0]))": nixl.nixlNotPostedError,
    "agent.query_xfer_backend(pick([0], [0]))": "UCX",
    'agent.initialize_xfer("READ", EMPTY, EMPTY, "owner")': NOT_FOUND,
    'agent.initialize_xfer("READ", descs((X, 8, 0)), descs((Y, 9, 0)), "owner")': INVALID,
    'agent.initialize_xfer("READ", descs((X, 8, 0)), descs((Y, 8, 0), (Y, 8, 0)), "owner")': INVALID,
    'agent.initialize_xfer("READ", descs((X, 8, 0)), descs((Y, 8, 0)), "nobody")': NOT_FOUND,
    'agent.initialize_xfer("READ", descs((X, 8, 0)), descs((X, 8, 0)), "")': NOT_FOUND,
    'agent.initialize_xfer("READ", descs((Y, 8, 0)), descs((Y, 8, 0)), "owner")': NOT_FOUND,
    'agent.initialize_xfer("READ", [(X, 8, 0)], descs((Y, 8, 0)), "owner")': TypeError,
    'run(agent, agent.initialize_xfer("READ", descs((X, 0, 0)), descs((Y, 0, 0)), "owner"))': None,
}

# For each row of docs/guides/from-nixl.md, what NIXL does and then what Ferry does.
DIFFERENT = {
    "Error text": {
        'text_of(lambda: agent.send_notif("nobody", b""))': (
            "NIXL_ERR_NOT_FOUND",
            'NIXL_ERR_NOT_FOUND: not found: the metadata of agent "nobody" has not been added',
        ),
    },
    "Bad input": {
        "descs((-1, 2, 3))": (RuntimeError, OverflowError),
        "descs((1.5, 2, 3))": (RuntimeError, TypeError),
        "descs((1, 2, 3))[1]": (CRASHES, IndexError),
        "pick([0.5], [0])": (RuntimeError, TypeError),
        "pick(np.array([0.5]), [0])": (WORKS, TypeError),
        "pick(np.array([True, False]), [0, 1])": (WORKS, TypeError),
        "strided(Y, 8, 0, 1 << 63, 3)": (WORKS, NOT_FOUND),
        'nixl_agent("x").register_memory([(4096, 1, 0, "")], "DRAM")': (WORKS, BACKEND),
        'posix.register_memory([(0, 1, 1 << 30, "")], "FILE")': (WORKS, BACKEND),
        "posix.get_partial_agent_metadata(nixl.nixlRegDList(nixl.DRAM_SEG))": (WORKS, INVALID),
        'nixl_agent("x", nixl_agent_config(True, True, taken_port))': (RuntimeError, BACKEND),
        "agent.transfer(released(pick([0], [0])))": (CRASHES, INVALID),
        "owner.transfer(pick([0], [0]))": (CRASHES, INVALID),
        'agent.make_prepped_xfer("READ", local, [0], released(strided(Y, 100, 0, 100, 1)), [0])': (CRASHES, INVALID),
    },
    "Harmless input": {
        "agent.register_memory(nixl.nixlRegDList(nixl.DRAM_SEG))": (BACKEND, WORKS),
        'agent.prep_xfer_dlist("owner", EMPTY)': (NOT_FOUND, WORKS),
        'agent.send_notif("owner", b"", backend="UCX")': (TypeError, None),
        "strided(Y, 0, 0, 8, 2)": (NOT_FOUND, WORKS),
        'agent.make_connection("agent")': (NOT_FOUND, None),
        'agent.get_xfer_descs(((1, 2, 3),), "DRAM")[0]': (TypeError, (1, 2, 3)),
        'agent.get_xfer_descs(np.array([[1, 4], [2, 5], [3, 6]]).T, "DRAM")[1]': (ValueError, (4, 5, 6)),
        "descs((1, 2, 3))[-1]": (TypeError, (1, 2, 3)),
        "list(descs((1, 2, 3)))": (CRASHES, [(1, 2, 3)]),
        "pick([0], [0], notif_msg=None)": (TypeError, WORKS),
    },
    "Plugins": {
        'bool(agent.get_plugin_params("UCX"))': (True, False),
        '"Mooncake" in agent.get_plugin_list(), "GPUNETIO" in agent.get_plugin_list()': ((False, True), (True, True)),
    },
    "Notifications": {'agent.send_notif("owner", bytes(5 << 20))': (None, INVALID)},
    "Serialised descriptors": {"agent.get_serialized_descs([(1, 2, 3)])": (WORKS, TypeError)},
    "Telemetry": {"agent.get_xfer_telemetry(finished(pick([0, 1], [0, 1]))).descCount": (1, 2)},
    "`estimate_xfer_cost`": {"agent.estimate_xfer_cost(pick([0], [0]))[2]": ("UNKNOWN", "ANALYTICAL_BACKEND")},
}


@pytest.fixture(scope="module")
def names():
    """What the calls may use. No call changes what a later one gives."""
    pair, posix = Pair(), nixl_agent("posix", nixl_agent_config(backends=["POSIX"]))
    agent, owner, bare = pair.agent, pair.owner, nixl_agent("bare", nixl_agent_config(backends=[]))
    X, Y, THIS, EMPTY = pair.here.ctypes.data, pair.there.ctypes.data, __file__, nixl.nixlXferDList(nixl.DRAM_SEG)
    local = agent.prep_xfer_dlist("", [*map(row, pair.here), row(pair.here)], "DRAM")
    remote = agent.prep_xfer_dlist(b"owner", [*map(row, pair.there)], "DRAM")

    def descs(*rows):
        return agent.get_xfer_descs(list(rows), "DRAM")

    def strided(*fields):
        return agent.prep_xfer_dlist("owner", np.array([fields], np.uint64), "DRAM")

    def pick(local_indices, remote_indices, **options):
        return agent.make_prepped_xfer("READ", local, local_indices, remote, remote_indices, **options)

    def query(*paths):
        return posix.query_memory([(0, 0, 0, path) for path in paths], "POSIX", "FILE")

    def finished(handle):
        run(agent, handle)
        return handle

    def released(handle):
        handle.release()
        return handle

    def text_of(call):
        with pytest.raises(NOT_FOUND) as caught:
            call()
        return str(caught.value)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken_port = listener.getsockname()[1]
        yield globals() | locals() | {"copy": copy}


def check(call, want, names):
    if isinstance(want, type):
        with pytest.raises(want):
            eval(call, names)
    else:
        got = eval(call, names)
        assert got is not None if want is WORKS else got == want


@pytest.mark.parametrize("call", SAME)
def test_the_same(call, names):
    check(call, SAME[call], names)


@pytest.mark.parametrize(
    ("call", "want"),
    [
        pytest.param(call, want, id=call, marks=pytest.mark.differs(topic, asserts_both=True))
        for topic, calls in DIFFERENT.items()
        for call, (on_nixl, on_ferry) in calls.items()
        if (want := on_nixl if ON_NIXL else on_ferry) is not CRASHES
    ],
)
def test_different(call, want, names):
    check(call, want, names)
