"""ferry.h as a C program meets it. ctypes stands in for that program, since the package passes only good arguments."""

import ctypes
import os
import re
import select
from ctypes import byref, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p

import pytest
from ferry._handle import Resource
from ferry._waiting import Task

import ferry
from ferry import _errors, _lib, _native

BAD_HANDLE, INVALID = 13, 14


@pytest.fixture(scope="module")
def header(root):
    text = "".join((root / "cmd/libferry" / name).read_text() for name in ("ferry.h", "nixl.h"))
    return re.sub(r"(?s)/\*.*?\*/", "", text)


@pytest.fixture(scope="module")
def prototypes(header):
    """The type and the name of each parameter of each function."""
    return {
        name: [re.fullmatch(r"(.*?) ?(\w+)", parameter).groups() for parameter in parameters.split(", ")]
        for name, parameters in re.findall(r"(?m)^ferry_status (\w+)\((.*)\);", header)
    }


@pytest.fixture(scope="module")
def public(prototypes):
    return {name: parameters for name, parameters in prototypes.items() if not name.startswith("ferry_nixl_")}


class Library:
    def __init__(self, prototypes):
        _lib.load()
        self._loaded = ctypes.CDLL(os.environ["FERRY_LIBRARY"])
        self._loaded.ferry_error.restype = c_char_p
        plain = {"int32_t": c_int32, "uint32_t": c_uint32, "int64_t": c_int64}
        for name, parameters in prototypes.items():
            getattr(self._loaded, name).argtypes = [
                c_void_p if "*" in t else plain.get(t, c_uint64) for t, _ in parameters
            ]

    def attempt(self, name, *arguments):
        return getattr(self._loaded, name)(*arguments)

    def error(self):
        return self._loaded.ferry_error().decode()

    def call(self, name, *arguments):
        if status := self.attempt(name, *arguments):
            raise _errors.of_status(status, self.error())

    def make(self, name, *arguments):
        handle = c_uint64()
        self.call(name, *arguments, byref(handle))
        return handle.value


@pytest.fixture(scope="module")
def c(public):
    assert len(public) > 30
    return Library(public)


def test_constants_are_the_headers(header):
    constants = {name: int(value) for name, value in re.findall(r"FERRY_(\w+) = (-?\d+)", header)}
    ours = {name: value for name, value in vars(_native).items() if name.isupper() and isinstance(value, int)}
    assert (ours | {kind.name: kind.value for kind in ferry.EventKind}).items() <= constants.items()
    for status in {*range(constants["CLOSED"], constants["TORN"] + 1)} - {BAD_HANDLE, constants["FAILED"]}:
        name = type(_errors.of_status(status, "")).__name__.removesuffix("Error")
        assert constants[re.sub(r"\B([A-Z])", r"_\1", name).upper()] == status


@pytest.fixture
def valid(c, agent, peer, tmp_path):
    """An open handle of each type, by the name of that type."""
    region, descriptor = agent.alloc(8), c_int32()
    pieces, queue = region.all(), c_uint64()
    c.call("ferry_queue_new", byref(queue), byref(descriptor))
    header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"w")
    model = Resource(Task(_native.open_safetensors(agent._handle, str(tmp_path), False)).result(30))
    publisher = ferry.weights.Publisher(agent, "published", tmp_path)
    report = Resource(_native.describe_files(model._handle))
    owners = {
        "ferry_model": model,
        "ferry_publisher": publisher,
        "ferry_version": publisher.publish(0),
        "ferry_subscriber": ferry.weights.Subscriber(agent, "wanted", {})._member,
        "ferry_report": report,
        "ferry_entry": Resource(_native.report_entry(report._handle, 0)),
        "ferry_agent": agent,
        "ferry_region": region,
        "ferry_list": pieces,
        "ferry_peer": peer,
        "ferry_share": agent.share(pieces, ferry.READ),
        "ferry_group": ferry.Group.join(rank=0, size=1),
        "ferry_ring": ferry.Ring(agent, None),
        "ferry_request": agent.prepare(pieces, pieces),
    }
    yield {name: owner._handle for name, owner in owners.items()} | {"ferry_queue": queue.value}
    c.call("ferry_close", queue)


def arguments_for(parameters, valid):
    """Good handles, small numbers, and for every pointer some memory that serves as a string or as options."""
    buffer = [(c_uint64 * 8)(8) for _ in parameters]
    return [buffer[i] if "*" in t else valid.get(t, 1) for i, (t, _) in enumerate(parameters)]


def test_every_function_refuses_a_stale_foreign_or_made_up_handle(c, public, valid):
    stale = c.make("ferry_list_concat", None, 0)
    c.call("ferry_close", stale)
    for name, parameters in public.items():
        for i, (kind, _) in enumerate(parameters):
            if kind.startswith("ferry_") and "*" not in kind:
                foreign = [handle for other, handle in valid.items() if kind not in (other, "ferry_handle")]
                for bad in (stale, 12345, (1 << 64) - 1, *foreign):
                    arguments = arguments_for(parameters, valid)
                    arguments[i] = bad
                    assert c.attempt(name, *arguments) == BAD_HANDLE, (name, i, hex(bad))


def test_every_function_refuses_a_null_pointer_or_a_negative_count(c, public, valid):
    valid = valid | {"ferry_handle": valid["ferry_region"]}
    optional = {("ferry_receive", "peer"), ("ferry_get_text", "length"), ("ferry_group_allgather", "counts")}
    for name, parameters in public.items():
        if name in ("ferry_finish", "ferry_open_object"):  # whose handles are not at hand
            continue
        for i, (kind, called) in enumerate(parameters):
            arguments = arguments_for(parameters, valid)
            if "*" in kind and called != "options" and (name, called) not in optional:
                arguments[i], phrase = None, "NULL"
            elif called in ("count", "capacity", "length", "size") and parameters[i - 1][0].endswith("*"):
                if name.endswith("_open_file"):  # whose size is not that of its path
                    continue
                arguments[i], phrase = -1, "length of -1"
            else:
                continue
            if name.startswith("ferry_list_") and called == "list":
                arguments = [0 if a == 1 and name != "ferry_list_blocks" else a for a in arguments]
            status = c.attempt(name, *arguments)
            assert (status, phrase in c.error()) == (INVALID, True), (name, called)


def test_options_may_be_older_or_newer(c, valid):
    def share(*words):
        options = (c_uint64 * 8)(*words)
        made = c.make("ferry_share_new", valid["ferry_agent"], valid["ferry_list"], _native.READ, options)
        c.call("ferry_close", made)

    share(16, 0, -1 % (1 << 64))  # the bad ttl is past the end
    share(40)
    with pytest.raises(ferry.InvalidError, match="this version"):
        share(40, 0, 0, 0, 1)
    with pytest.raises(ferry.InvalidError, match="sizeof"):
        share(0)


def test_a_text_is_cut_as_by_snprintf(c, agent):
    buffer, length = ctypes.create_string_buffer(b"?????"), c_int64()
    c.call("ferry_get_text", agent._handle, _native.NAME, buffer, 3, byref(length))
    assert (buffer.raw, length.value) == (b"he\0??\0", 4)


def test_a_blocking_copy_ends_with_its_timeout(c, agent, stuck):
    _, dst, src = stuck._parents
    notify = ctypes.create_string_buffer(1)
    options = (c_uint64 * 3)(24, ctypes.addressof(notify), 1)
    with pytest.raises(ferry.TimeoutError):
        c.call("ferry_copy", agent._handle, dst._handle, src._handle, options, 10**7)


def test_a_queue_is_readable_only_while_it_has_handles(c, valid):
    queue, descriptor, taken, count = c_uint64(), c_int32(), c_uint64(), c_int64()
    c.call("ferry_queue_new", byref(queue), byref(descriptor))
    c.call("ferry_queue_watch", queue, valid["ferry_share"])
    assert select.select([descriptor.value], [], [], 0.05)[0] == []
    c.call("ferry_share_renew", valid["ferry_share"], 1)
    assert select.select([descriptor.value], [], [], 30)[0]
    c.call("ferry_queue_take", queue, byref(taken), 1, byref(count))
    assert (count.value, taken.value) == (1, valid["ferry_share"])
    assert select.select([descriptor.value], [], [], 0)[0] == []
    c.call("ferry_close", queue)
