"""TransferEngine. As in Mooncake, a call that fails logs why and returns a code, and a wrong type is a TypeError."""

import functools
import itertools
import json
import logging
import mmap
import operator
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, ParamSpec, TypeAlias

from ferry._handle import Resource
from ferry._waiting import Task, wait

import ferry
from ferry import _lib, _native

from . import _values
from ._topology import topology
from ._values import (
    BAD_NAME,
    FAILED,
    NOT_REGISTERED,
    OK,
    OVERLAPS,
    TIMED_OUT,
    UNREACHABLE,
    TransferNotify,
    TransferOpcode,
)

_Parameters = ParamSpec("_Parameters")
_logger = logging.getLogger("ferry.mooncake")
_batch_ids = itertools.count(1)
_Read, _Write = TransferOpcode.Read, TransferOpcode.Write


def _log(what: str, error: Exception) -> None:
    _logger.error("Ferry, in place of Mooncake: %s failed: %s", what, str(error).removeprefix("ferry: "))


def _or_else(
    code: int, *special: tuple[type[ferry.Error], int]
) -> Callable[[Callable[_Parameters, int]], Callable[_Parameters, int]]:
    """Has a method that fails return the code, or the special one for the class of its error."""

    def decorate(method: Callable[_Parameters, int]) -> Callable[_Parameters, int]:
        @functools.wraps(method)
        def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> int:
            try:
                return method(*args, **kwargs)
            except ferry.Error as error:
                _log(method.__name__, error)
                return next((its for kind, its in special if isinstance(error, kind)), code)

        return call

    return decorate


@functools.cache
def _announce() -> None:
    print(f"Ferry {ferry.__version__} is in use in place of Mooncake", file=sys.stderr, flush=True)


class _Transfer(Resource):
    """Closing it cancels it."""

    def __init__(self, handle: int, target: str, opcode: TransferOpcode) -> None:
        super().__init__(handle)
        self.target, self.opcode = target, opcode

    def status(self, timeout: float | None) -> int | None:
        """Waits, and returns None if it has not ended."""
        status = wait(self._handle, timeout)
        if status == _native.PENDING:
            return None
        if status == _native.OK:
            return OK
        error = _native.exception(status)
        _log(f"a {'write to' if self.opcode == _Write else 'read from'} {self.target!r}", error)
        return TIMED_OUT if isinstance(error, ferry.TimeoutError) else FAILED


class TransferEngine:
    """Reads and writes the registered memory of other engines, which are named by "host:port".

    It is safe for any number of threads, and is closed on collection or else after the program's last atexit hook.
    """

    TransferOpcode: TypeAlias = _values.TransferOpcode

    def __init__(self) -> None:
        self._engine: Resource | None = None
        self._managed: dict[int, mmap.mmap] = {}
        self._batches: dict[int, _Transfer] = {}

    @property
    def _handle(self) -> int:
        if self._engine is None:
            raise ferry.InvalidError("the engine has not been initialized")
        return self._engine._handle

    # Setting up

    @_or_else(FAILED)
    def initialize(self, local_hostname: str, metadata_server: str, protocol: str, device_name: str, /) -> int:
        """Starts to listen. As in Mooncake, the host's NICs decide the transport, and the protocol does not."""
        if _lib.encoded(metadata_server) != b"P2PHANDSHAKE":
            raise ferry.InvalidError(
                'a metadata server is not supported: pass "P2PHANDSHAKE", and name peers host:port'
            )
        if self._engine is not None:
            raise ferry.InvalidError("the engine has been initialized already")
        _lib.load()
        _announce()
        starting = Task(_native.mooncake_new(local_hostname, device_name or ""))
        self._engine = Resource(starting.result(None), self._managed)  # which keeps those until it has closed
        return OK

    def initialize_ext(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str, metadata_type: str, /
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    @_or_else(FAILED)
    def get_rpc_port(self) -> int:
        return _native.mooncake_port(self._handle)

    def get_local_topology(self, device_name: str | None = None) -> str:
        return json.dumps(topology(device_name or ""))

    def get_engine(self) -> NoReturn:
        raise NotImplementedError("Ferry stands in for Mooncake here, and has no C++ engine for Mooncake's other parts")

    def get_engine_ptr(self) -> NoReturn:
        self.get_engine()

    # Memory

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory((buffer_addr,), (capacity,))

    @_or_else(FAILED, (ferry.ExistsError, OVERLAPS))
    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        """Registers all of the buffers or none. Each may be in host or GPU memory, whatever the location says."""
        _native.mooncake_register(self._handle, buffer_addresses, capacities)
        return OK

    def unregister_memory(self, buffer_addr: int, /) -> int:
        return self.batch_unregister_memory((buffer_addr,))

    @_or_else(FAILED, (ferry.NotFoundError, NOT_REGISTERED))
    def batch_unregister_memory(self, buffer_addresses: Sequence[int], /) -> int:
        """Once it returns, no transfer of any engine touches the buffers, even if one of them was not registered."""
        _native.mooncake_unregister(self._handle, buffer_addresses)
        return OK

    @_or_else(0)
    def allocate_managed_buffer(self, length: int, /) -> int:
        """Returns the address of registered memory, or 0."""
        try:
            memory = mmap.mmap(-1, max(operator.index(length), 1), mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise ferry.LimitError(f"{length} bytes cannot be allocated: {error}") from None
        handle, address = self._handle, _native.address_of(memory)
        self._managed[address] = memory  # first, so that Ctrl-C can only leak it
        try:
            _native.mooncake_register(handle, (address,), (len(memory),))
        except ferry.Error:
            del self._managed[address]
            raise
        return address

    @_or_else(FAILED)
    def free_managed_buffer(self, buffer_addr: int, length: int, /) -> int:
        if buffer_addr not in self._managed:
            raise ferry.NotFoundError(f"no managed buffer starts at {operator.index(buffer_addr):#x}")
        if self.unregister_memory(buffer_addr) == FAILED:
            return FAILED
        self._managed.pop(buffer_addr, None)
        return OK

    @_or_else(FAILED)
    def write_bytes_to_buffer(self, dest_address: int, data: bytes | bytearray | str, length: int, /) -> int:
        source = data.encode() if isinstance(data, str) else data
        if length > memoryview(source).nbytes:
            raise ferry.RangeError(f"the data is shorter than {length} bytes")
        _lib.load()
        _native.mooncake_move(dest_address, _native.address_of(source), length)
        return OK

    def read_bytes_from_buffer(self, source_address: int, length: int, /) -> bytes:
        """Raises ferry.Error if the address is not that of host memory."""
        _lib.load()
        data = bytearray(length)
        _native.mooncake_move(_native.address_of(data), source_address, length)
        return bytes(data)

    # Peers

    def _probe(self, target: str) -> int:
        return int.from_bytes(_lib.take(Task(_native.mooncake_probe(self._handle, target)).result(None)), sys.byteorder)

    @_or_else(UNREACHABLE, (ferry.RangeError, BAD_NAME), (ferry.InvalidError, FAILED))
    def send_probe(self, peer_server_name: str) -> int:
        self._probe(peer_server_name)
        return OK

    def warmup_efa_segment(self, segment_name: str) -> int:
        """Connects ahead of the first transfer, on any transport."""
        return self.send_probe(segment_name)

    @_or_else(0)
    def get_first_buffer_address(self, segment_name: str, /) -> int:
        """Returns the address of an engine's oldest registration, or 0."""
        return self._probe(segment_name)

    def get_notifies(self) -> list[TransferNotify]:
        notifications = []
        while self._engine and (handle := _native.mooncake_notification(self._handle)):
            notifications.append(TransferNotify._decode(_lib.take(handle)))
        return notifications

    # Transfers that wait. One that has returned touches the memory of neither engine, even if it has failed.

    def _submit(
        self,
        target: str,
        local: Sequence[int],
        remote: Sequence[int],
        lengths: Sequence[int],
        opcode: TransferOpcode,
        notify: TransferNotify | None = None,
    ) -> _Transfer:
        if not isinstance(opcode, TransferOpcode):
            raise TypeError(f"ferry: the opcode must be a TransferOpcode, not {type(opcode).__name__}")
        if not isinstance(notify, TransferNotify | None):
            raise TypeError(f"ferry: notify must be a TransferNotify, not {type(notify).__name__}")
        message = notify._encode() if notify else None
        handle = _native.mooncake_submit(self._handle, target, opcode == _Write, local, remote, lengths, message)
        return _Transfer(handle, target, opcode)

    @_or_else(FAILED)
    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: TransferOpcode,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        with self._submit(target_hostname, buffers, peer_buffer_addresses, lengths, opcode, notify) as transfer:
            return OK if transfer.status(None) == OK else FAILED

    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, _Read)

    def batch_transfer_sync_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, _Write)

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: TransferOpcode,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, (buffer,), (peer_buffer_address,), (length,), opcode, notify)

    def transfer_sync_read(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, _Read)

    def transfer_sync_write(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, _Write)

    # Transfers that return a batch ID, or 0. An ID lasts until a call has reported its end.

    @_or_else(0)
    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: TransferOpcode,
        transport_hint: str = "",
    ) -> int:
        transfer = self._submit(target_hostname, buffers, peer_buffer_addresses, lengths, opcode)
        try:
            Task(_native.mooncake_await_start(transfer._handle)).result(None)
        except BaseException:
            transfer.close()
            raise
        batch_id = next(_batch_ids)
        self._batches[batch_id] = transfer
        return batch_id

    def batch_transfer_async_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, _Read)

    def batch_transfer_async_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, _Write)

    def transfer_submit_write(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.batch_transfer_async(target_hostname, (buffer,), (peer_buffer_address,), (length,), _Write)

    def _status(self, batch_id: int, timeout: float | None) -> int | None:
        transfer = self._batches.get(operator.index(batch_id))
        if transfer is None:
            _log("a check", LookupError(f"there is no batch {batch_id}, or its end has been reported already"))
            return FAILED
        status = transfer.status(timeout)
        if status is not None:
            self._batches.pop(batch_id, None)
            transfer.close()
        return status

    @_or_else(FAILED)
    def transfer_check_status(self, batch_id: int, /) -> int:
        """Returns 0 while it is under way, and then 1 for success, -1 for a failure or -2 for a timeout."""
        status = self._status(batch_id, 0)
        return 0 if status is None else status or 1

    @_or_else(FAILED)
    def get_batch_transfer_status(self, batch_ids: Sequence[int], /) -> int:
        """Waits until all have ended, even if one has failed."""
        statuses = {self._status(batch_id, None) for batch_id in dict.fromkeys(batch_ids)}
        return OK if statuses <= {OK} else FAILED
