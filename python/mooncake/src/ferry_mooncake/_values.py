"""What calls take and return."""

import enum

# Mooncake's return codes.
OK = 0
FAILED = -1
TIMED_OUT = -2  # only from transfer_check_status
NOT_REGISTERED = -3
OVERLAPS = -7
BAD_NAME = -101
UNREACHABLE = -102


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


class TransferNotify:
    """A message that follows the bytes of a transfer."""

    name = msg = ""

    def __init__(self, name: str = "", msg: str = "") -> None:
        self.name, self.msg = name, msg

    def _encode(self) -> bytes:
        name, message = (text if isinstance(text, bytes) else str.encode(text) for text in (self.name, self.msg))
        return len(name).to_bytes(4, "little") + name + message

    @classmethod
    def _decode(cls, data: bytes) -> "TransferNotify":
        end = 4 + int.from_bytes(data[:4], "little")
        return cls(data[4:end].decode(errors="replace"), data[end:].decode(errors="replace"))
