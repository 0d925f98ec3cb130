"""ferry.h as a C program meets it, and this package's copy of it."""

import ctypes
import re
import select
from ctypes import byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p

import pytest
from ferry_nixl._signatures import SIGNATURES

import ferry
from ferry import _errors, _lib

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


def test_signatures_are_the_headers(prototypes):
    plain = {"int32_t": c_int32, "uint32_t": c_uint32, "int64_t": c_int64}
    assert len(prototypes) > 30
    for name, parameters in prototypes.items():
        expected = tuple(c_void_p if "*" in t else plain.get(t, c_uint64) for t, _ in parameters)
        assert (_lib.SIGNATURES | SIGNATURES)[name] == expected


def test_constants_are_the_headers(header):
    constants = {name: int(value) for name, value in re.findall(r"FERRY_(\w+) = (\d+)", header)}
    ours = {name: value for name, value in vars(_lib).items() if name.isupper() and isinstance(value, int)}
    assert (ours | {kind.name: kind.value for kind in ferry.EventKind}).items() <= constants.items()
    for status in {*range(constants["CLOSED"], constants["FAILED"])} - {BAD_HANDLE}:
        name = type(_errors.of_status(status, "")).__name__.removesuffix("Error")
        assert constants[re.sub(r"\B([A-Z])", r"_\1", name).upper()] == status


def test_options_are_laid_out_as_in_c(cc, root, tmp_path):
    checks = ["#include <stddef.h>", '#include "ferry.h"']
    for options in (_lib.AgentOptions, _lib.BucketOptions, _lib.ShareOptions, _lib.CopyOptions):
        name = f"ferry_{options.__name__.removesuffix('Options').lower()}_options"
        checks.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(options)}, "");')
        for field, _ in options._fields_:
            checks.append(f'_Static_assert(offsetof({name}, {field}) == {getattr(options, field).offset}, "");')
    (tmp_path / "layout.c").write_text("\n".join(checks))
    cc("-fsyntax-only", "-I", root / "cmd/libferry", tmp_path / "layout.c")


@pytest.fixture
def valid(agent, peer):
    """An open handle of each type, by the name of that type."""
    region, descriptor = agent.alloc(8), c_int32()
    pieces, queue = region.all(), c_uint64()
    _lib.call("ferry_queue_new", byref(queue), byref(descriptor))
    owners = {
        "ferry_agent": agent,
        "ferry_region": region,
        "ferry_list": pieces,
        "ferry_peer": peer,
        "ferry_share": agent.share(pieces, ferry.READ),
        "ferry_request": agent.prepare(pieces, pieces),
    }
    yield {name: owner._handle for name, owner in owners.items()} | {"ferry_queue": queue.value}
    _lib.call("ferry_close", queue)


def arguments_for(parameters, valid):
    """Good handles, small numbers, and for every pointer some memory that serves as a string or as options."""
    buffer = [(c_uint64 * 8)(8) for _ in parameters]
    return [buffer[i] if "*" in t else valid.get(t, 1) for i, (t, _) in enumerate(parameters)]


def test_every_function_refuses_a_stale_foreign_or_made_up_handle(public, valid):
    stale = _lib.make("ferry_list_concat", None, 0)
    _lib.call("ferry_close", stale)
    for name, parameters in public.items():
        for i, (kind, _) in enumerate(parameters):
            if kind.startswith("ferry_") and "*" not in kind:
                foreign = [handle for other, handle in valid.items() if kind not in (other, "ferry_handle")]
                for bad in (stale, 12345, (1 << 64) - 1, *foreign):
                    arguments = arguments_for(parameters, valid)
                    arguments[i] = bad
                    assert _lib.attempt(name, *arguments) == BAD_HANDLE, (name, i, hex(bad))


def test_every_function_refuses_a_null_pointer_or_a_negative_count(public, valid):
    valid = valid | {"ferry_handle": valid["ferry_region"]}
    optional = {("ferry_receive", "peer"), ("ferry_get_text", "length")}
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
            status = _lib.attempt(name, *arguments)
            assert (status, phrase in str(_lib.failure(status))) == (INVALID, True), (name, called)


def test_options_may_be_older_or_newer(valid):
    def share(*words):
        options = (c_uint64 * 8)(*words)
        made = _lib.make("ferry_share_new", valid["ferry_agent"], valid["ferry_list"], _lib.READ, options)
        _lib.call("ferry_close", made)

    share(16, 0, -1 % (1 << 64))  # the bad ttl is past the end
    share(32)
    with pytest.raises(ferry.InvalidError, match="this version"):
        share(32, 0, 0, 1)
    with pytest.raises(ferry.InvalidError, match="sizeof"):
        share(0)


def test_a_text_is_cut_as_by_snprintf(agent):
    buffer, length = ctypes.create_string_buffer(b"?????"), c_int64()
    _lib.call("ferry_get_text", agent._handle, _lib.NAME, buffer, 3, byref(length))
    assert (buffer.raw, length.value) == (b"he\0??\0", 4)


def test_a_blocking_copy_ends_with_its_timeout(agent, stuck):
    _, dst, src = stuck._parents
    with pytest.raises(ferry.TimeoutError):
        _lib.call("ferry_copy", agent._handle, dst._handle, src._handle, byref(_lib.CopyOptions(b"x", 1)), 10**7)


def test_a_queue_is_readable_only_while_it_has_handles(valid):
    queue, descriptor, taken, count = c_uint64(), c_int32(), c_uint64(), c_int64()
    _lib.call("ferry_queue_new", byref(queue), byref(descriptor))
    _lib.call("ferry_queue_watch", queue, valid["ferry_share"])
    assert select.select([descriptor.value], [], [], 0.05)[0] == []
    _lib.call("ferry_share_renew", valid["ferry_share"], 1)
    assert select.select([descriptor.value], [], [], 30)[0]
    _lib.call("ferry_queue_take", queue, byref(taken), 1, byref(count))
    assert (count.value, taken.value) == (1, valid["ferry_share"])
    assert select.select([descriptor.value], [], [], 0)[0] == []
    _lib.call("ferry_close", queue)
