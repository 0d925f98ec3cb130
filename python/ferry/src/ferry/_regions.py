"""Regions, and the buckets that hold some."""

import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

from . import _errors, _lib, _native
from ._handle import Handle, Resource, memory_of
from ._lists import List, int64s
from ._memory import Memory
from ._waiting import Task


class Region(Resource):
    """Bytes with a size: host or GPU memory, a file, an object, or a peer's share.

    Closing it closes its shares and fails the copies that need it. Only then does it release the memory.
    """

    def __init__(self, handle: int, parents: tuple[Handle, ...], memory: Memory | None = None) -> None:
        super().__init__(handle, memory)
        self._parents = parents
        self._size = _native.get_number(handle, _native.SIZE)

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._size

    @property
    def fallback(self) -> str | None:
        """Why a file or GPU memory does without a faster path, if it does."""
        return _lib.text(self._handle, _native.FALLBACK) or None

    def view(self) -> memoryview:
        """Returns the bytes of host memory. The view keeps them, even once the region is closed."""
        memory = self._memory()
        if memory is None or memory.on_gpu:
            raise _errors.InvalidError("ferry: only a region of host memory has a view")
        return memory.view()

    def expose(self) -> None:
        """Lets peers' RDMA NICs read the region, so that its shares are zero-copy however scattered they are.

        Expose the source of a copy, before sharing it or preparing the copy. A peer that gets a readable share of the
        region, or a write from it, holds a read-only key to all of it until it is closed. Without NICs this does
        nothing.
        """
        _native.region_expose(self._handle)

    def all(self) -> List:
        """Returns the whole region, as one piece."""
        return self.range(0, self._size)

    def range(self, offset: SupportsIndex, size: SupportsIndex) -> List:
        """Returns one piece."""
        return self.ranges(((offset, size),))

    def ranges(self, ranges: Iterable[Iterable[SupportsIndex]]) -> List:
        """Returns a piece for each (offset, size). An array or a tensor of n x 2 is passed on whole."""
        return List(_native.list_ranges(self._handle, int64s(ranges, (2,))), (self,))

    def blocks(self, size: SupportsIndex) -> List:
        """Cuts the whole region into pieces. It keeps a short last one."""
        return List(_native.list_blocks(self._handle, size), (self,))

    def strided(self, offset: SupportsIndex, size: SupportsIndex, stride: SupportsIndex, count: SupportsIndex) -> List:
        """Returns count pieces of one size, where piece i starts at offset + i*stride."""
        return List(_native.list_strided(self._handle, offset, size, stride, count), (self,))

    def sync(self) -> None:
        """Returns once the finished writes to a file are on stable storage."""
        Task(_native.begin_sync(self._handle)).result(None)

    def stream(self, stream: Any) -> "Gate":
        """Returns a gate that waits for the work that is on a stream of this GPU when a transfer starts.

        The stream is PyTorch's, CuPy's or a CUstream as an int, where 0 is the default stream.
        """
        return self._gate(_native.AFTER_STREAM, stream, "cuda_stream")

    def event(self, event: Any) -> "Gate":
        """Is like stream, for an event that has been recorded."""
        return self._gate(_native.AFTER_EVENT, event, "cuda_event")

    def _gate(self, kind: int, source: Any, attribute: str) -> "Gate":
        memory = self._memory()
        if memory is None or not memory.on_gpu:
            raise _errors.InvalidError("ferry: only a region of GPU memory has streams and events")
        value = operator.index(getattr(source, attribute, getattr(source, "ptr", source)))
        return Gate(self, kind, _lib.int64(value), source)

    def _memory(self) -> Memory | None:
        memory = memory_of(self)
        _native.get_number(self._handle, _native.SIZE)  # which fails if it is closed
        return memory if isinstance(memory, Memory) else None

    def __repr__(self) -> str:
        return f"<ferry.Region of {self._size} bytes>"


@dataclass(frozen=True)
class Gate:
    """What a transfer waits for before it touches either list. See Region.stream."""

    _region: Region
    _kind: int
    _value: int
    _source: object


class Bucket(Resource):
    """An S3 bucket, for Agent.open_object. Its credentials come from where the AWS SDK usually looks.

    The endpoint is the URL of another store than Amazon's. A large copy goes in requests of part_size bytes, of which
    concurrency are made at once; zero is the default of each. With virtual_hosts the bucket's name goes in the
    endpoint's host name. Checksums are sent and checked unless the AWS settings turn them off, and with checksums even
    then. Closing it ends the copies of its objects.
    """

    def __init__(
        self,
        name: str,
        *,
        endpoint: str | None = None,
        part_size: int = 0,
        concurrency: int = 0,
        virtual_hosts: bool = False,
        checksums: bool = False,
    ) -> None:
        _lib.load()
        super().__init__(_native.bucket_new(name, endpoint or "", part_size, concurrency, virtual_hosts, checksums))


class AzureContainer(Bucket):
    """A container of Azure Blob Storage, as a Bucket whose objects are its blobs.

    The account is that of the connection string, or of the URL, or else of AZURE_STORAGE_CONNECTION_STRING,
    AZURE_STORAGE_ACCOUNT_URL or AZURE_STORAGE_ACCOUNT. A URL without a SAS token uses the identity that the Azure SDK
    finds. The ca_bundle is a PEM file of the certificates to trust.
    """

    def __init__(
        self,
        name: str,
        *,
        connection_string: str | None = None,
        account_url: str | None = None,
        ca_bundle: str | os.PathLike[str] | None = None,
        part_size: int = 0,
        concurrency: int = 0,
        checksums: bool = True,
    ) -> None:
        _lib.load()
        account = connection_string or "", account_url or "", os.fsencode(ca_bundle or "")
        Resource.__init__(self, _native.azure_container_new(name, *account, part_size, concurrency, int(not checksums)))
