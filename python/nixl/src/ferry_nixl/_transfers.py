"""What a nixlAgent keeps behind the handles of its lists and transfers. The library has the rest."""

from dataclasses import dataclass

from ._enums import nixl_mem_t
from ._meanings import Meanings

# The model behind estimate_xfer_cost, which knows nothing of the path.
_LATENCY_US = 20
_BYTES_PER_US = 5000


@dataclass(frozen=True, slots=True)
class PreparedList:
    """Descriptors that have been resolved."""

    owner: str
    mem_type: nixl_mem_t


@dataclass(frozen=True, slots=True)
class Route:
    """What all transfers of one operation between two types of memory have in common."""

    agent: int  # the library's handle
    how: int  # the flags of nixl.h
    backend: int
    meanings: Meanings


def estimate_us(size: int) -> int:
    return _LATENCY_US + size // _BYTES_PER_US
