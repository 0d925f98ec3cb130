"""Where a pool's blocks lie in memory, and where a request's blocks lie in its share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._errors import InvalidError, RangeError

Numbers = NDArray[np.int64]


class Array(NamedTuple):
    """Memory that has a page of every block, such as one layer's. Block b's begins at address + b*stride."""

    address: int
    page: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """A pool of blocks. A share has its blocks' pages in the first array, then those in the second, and so on."""

    blocks: int
    arrays: tuple[Array, ...]

    @classmethod
    def of(cls, rows: Numbers, blocks: int) -> "Layout":
        """Finds the arrays under vLLM's descriptors of a pool: rows of address, length, device, stride and count.

        A row may cover a part of each page, or have several pieces in it. Rows that interleave make one array.
        """
        arrays: list[Array] = []
        for address, length, _, stride, count in sorted(rows.tolist()):
            pieces, extra = divmod(count, blocks)
            if extra or not pieces:
                raise _not_separable(f"a cache has {count} pages for {blocks} blocks")
            array = Array(address, (pieces - 1) * stride + length, pieces * stride)
            if arrays and address < arrays[-1].address + (blocks - 1) * arrays[-1].stride + arrays[-1].page:
                first = arrays.pop()
                if first.stride != array.stride:
                    raise _not_separable(f"caches with strides of {first.stride} and {array.stride} bytes overlap")
                array = first._replace(page=max(first.page, address + array.page - first.address))
            if array.page > array.stride:
                raise _not_separable(f"pages of {array.page} bytes are {array.stride} bytes apart")
            arrays.append(array)
        return cls(blocks, tuple(arrays))

    def pages(self, blocks: list[int]) -> Numbers:
        """Returns the pages of a share of these blocks, as indices of all the arrays' pages."""
        chosen = np.array(blocks, np.int64)
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < self.blocks:
            raise RangeError(f"ferry: a request has a block outside the pool of {self.blocks}")
        return (np.arange(len(self.arrays))[:, None] * self.blocks + chosen).ravel()


class RemoteDescriptors:
    """vLLM's descriptors of a peer's pool, which it finds in any share of that pool."""

    def __init__(self, layout: Layout, rows: Numbers) -> None:
        address, self._length, _, self._stride, count = rows.astype(np.int64).T
        starts, pages, strides = np.array(layout.arrays, np.int64).T
        array = np.searchsorted(starts, address, "right") - 1
        self._first = np.cumsum(count) - count  # the index of each row's first descriptor
        self._page = pages[array]
        self._before = (np.cumsum(pages) - pages)[array]  # the bytes of a block that are in earlier arrays
        self._within = address - starts[array]
        self._pieces = count // layout.blocks  # in each page
        self._block_size = int(pages.sum())
        end = self._within + (self._pieces - 1) * self._stride + self._length
        if not np.all((array >= 0) & (self._pieces * self._stride == strides[array]) & (end <= self._page)):
            raise InvalidError("ferry: vLLM's descriptors of the peer's KV cache do not lie in its blocks")
        self._whole_pages = bool(np.all(self._pieces * self._length == self._page))

    def ranges(self, indices: Numbers, share_size: int) -> Numbers:
        """Returns the offset and size of each descriptor in a share. Neighbours may be joined."""
        blocks = share_size // self._block_size
        # Blocks are numbered as they lie in the share, so there is about one run of indices for each row.
        runs = np.concatenate(([0], np.flatnonzero(indices[1:] - indices[:-1] != 1) + 1))
        counts = np.diff(runs, append=len(indices))
        row = np.searchsorted(self._first, indices[runs], "right") - 1
        piece = indices[runs] - self._first[row]
        if np.any((row < 0) | (piece + counts > blocks * self._pieces[row])):
            raise RangeError(f"ferry: the request names a block that is not among the {blocks} that the peer shares")
        start = self._before[row] * blocks + self._within[row]
        if self._whole_pages:
            return np.column_stack((start + piece * self._length[row], counts * self._length[row]))

        def each(values: Numbers) -> Numbers:
            return np.repeat(values, counts)

        block, piece = np.divmod(indices - each(self._first[row]), each(self._pieces[row]))
        offsets = each(start) + block * each(self._page[row]) + piece * each(self._stride[row])
        return np.column_stack((offsets, each(self._length[row])))


def _not_separable(reason: str) -> InvalidError:
    return InvalidError(f"ferry: one request's blocks cannot be told from another's in this KV cache: {reason}")
