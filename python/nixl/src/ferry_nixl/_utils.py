"""The raw buffers that NIXL's examples use."""

import mmap

from ferry import _native

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_buffers: dict[int, mmap.mmap] = {}


def malloc_passthru(size: int, /) -> int:
    """Return the address of new memory that starts on a page."""
    memory = mmap.mmap(-1, max(size, 1))
    address = _native.address_of(memory)
    _buffers[address] = memory
    return address


def free_passthru(buf: int, /) -> None:
    _buffers.pop(buf).close()


def ba_buf(addr: int, size: int, /) -> None:
    _native.view(addr, size, None)[:] = b"\xba" * size


def verify_transfer(addr1: int, addr2: int, size: int, /) -> None:
    if bytes(_native.view(addr1, size, None)) != bytes(_native.view(addr2, size, None)):
        raise AssertionError(f"the {size} bytes at {addr1:#x} and at {addr2:#x} differ")
