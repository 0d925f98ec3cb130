"""A request's kv_transfer_params. They come from a client, and vLLM's engine dies of any that it does not expect."""

import array
import hashlib
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

_Ranks = Annotated[int, msgspec.Meta(ge=1, le=4096)]


class _Load(msgspec.Struct):
    """What vLLM reads of the parameters of a request whose blocks it loads."""

    remote_engine_id: str
    remote_request_id: Annotated[str, msgspec.Meta(min_length=1)]
    remote_host: str
    remote_port: int | str
    tp_size: _Ranks = 1
    dcp_size: _Ranks = 1
    pp_size: _Ranks = 1
    remote_block_ids: list[list[int]] | None = None
    remote_num_tokens: int | None = None
    remote_blocks_expiry_time: float | None = None
    remote_registration_generation: int = 0


def fault_of(params: dict[str, Any]) -> str | None:
    """Says why no blocks can be loaded with these, if none can."""
    try:
        msgspec.convert(params, _Load)
    except msgspec.ValidationError as error:
        return f"its kv_transfer_params are not valid: {error}"
    return None


def digest(prompt: Sequence[int]) -> str:
    return hashlib.sha256(array.array("q", prompt)).hexdigest()
