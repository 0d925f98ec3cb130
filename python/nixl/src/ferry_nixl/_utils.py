"""The raw buffers that NIXL's examples use."""

import ctypes
import mmap

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_buffers: dict[int, mmap.mmap] = {}


def malloc_passthru(size: int, /) -> int:
    """Return the address of new memory that starts on a page."""
    memory = mmap.mmap(-1, max(size, 1))
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    _buffers[address] = memory
    return address


def free_passthru(buf: int, /) -> None:
    _buffers.pop(buf).close()


def ba_buf(addr: int, size: int, /) -> None:
    ctypes.memset(addr, 0xBA, size)


def verify_transfer(addr1: int, addr2: int, size: int, /) -> None:
    if ctypes.string_at(addr1, size) != ctypes.string_at(addr2, size):
        raise AssertionError(f"the {size} bytes at {addr1:#x} and at {addr2:#x} differ")
