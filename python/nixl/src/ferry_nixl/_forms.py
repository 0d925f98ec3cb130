"""The forms in which descriptors and indices may be given."""

import sys
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
from ferry._memory import refuse_distributed

from ._enums import nixl_mem_t
from ._lists import Rows, nixlRegDList, nixlRemoteDList, nixlXferDList, rows_of_array
from ._origins import Origins
from .logging import get_logger

MEMORY_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}

List = TypeVar("List", nixlXferDList, nixlRegDList, nixlRemoteDList)

logger = get_logger(__name__)


class WrongForm(TypeError):
    """The descriptors are in none of the forms."""


def _tensors_in(descs: Any) -> list[Any]:
    """Return the tensors that descs is, or is a list of."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is not None and isinstance(descs, torch.Tensor):
        return [descs]
    if torch is not None and isinstance(descs, list | tuple) and descs and isinstance(descs[0], torch.Tensor):
        return list(descs)
    return []


def to_list(wanted: type[List], descs: Any, mem_type: str | None) -> List:
    if type(descs) is list and type(descs[0]) is tuple and len(descs[0]) == wanted._width and mem_type is not None:
        return wanted(MEMORY_TYPES[mem_type], descs)  # the usual form, which need not wait for the checks below
    if isinstance(descs, wanted):
        return descs
    if isinstance(descs, nixlXferDList | nixlRegDList | nixlRemoteDList):
        raise WrongForm(f"a {wanted.__name__} is needed, not a {type(descs).__name__}")
    if wanted is nixlRemoteDList and not isinstance(descs[0], tuple):
        raise WrongForm("remote descriptors must be tuples of (address, length, device, agent)")
    if tensors := _tensors_in(descs):
        for tensor in {type(tensor): tensor for tensor in tensors}.values():
            refuse_distributed(tensor)
        device = tensors[0].device
        if device.type not in ("cpu", "cuda") or any(t.device != device or not t.is_contiguous() for t in tensors):
            raise WrongForm("tensors must be contiguous, and all on the CPU or on one CUDA device")
        rows = [(t.data_ptr(), t.numel() * t.element_size(), device.index or 0) for t in tensors]
        made = wanted(MEMORY_TYPES[device.type], np.array(rows, np.uint64))
        if wanted is nixlRegDList:
            made._origins = Origins()
            for row, tensor in zip(rows, tensors, strict=True):
                made._origins.add(row, tensor)
        return made

    first = descs[0]
    is_array = isinstance(descs, np.ndarray) and descs.shape[1:] == (3,)
    if not is_array and not (isinstance(first, tuple) and len(first) == wanted._width):
        raise WrongForm(f"descriptors must be tensors, an N x 3 array, or tuples of {wanted._width} fields")
    if mem_type is None:
        raise WrongForm("descriptors that are not tensors need a mem_type")
    return wanted(MEMORY_TYPES[mem_type], descs)


def to_list_or_none(wanted: type[List], descs: Any, mem_type: str | None) -> List | None:
    try:
        return to_list(wanted, descs, mem_type)
    except WrongForm as error:
        logger.error("%s", error)
        return None


def to_rows(descs: Any, mem_type: str | None) -> tuple[nixl_mem_t, Rows | bytearray]:
    """Like to_list, but make no copy of an array."""
    if isinstance(descs, np.ndarray) and descs.shape[1:] == (3,) and mem_type is not None:
        return MEMORY_TYPES[mem_type], rows_of_array(descs, 3)
    listed = to_list(nixlXferDList, descs, mem_type)
    return listed.getType(), listed._rows


def to_indices(given: Any) -> npt.NDArray[np.int64]:
    """Convert indices of a rarer form. Whole floats count, as NumPy makes those of integers so easily."""
    array = np.asarray(given)
    if array.ndim != 1:
        raise ValueError(f"indices must be in one dimension, not of shape {array.shape}")
    if array.dtype.kind not in "iu" and not (array.dtype.kind == "f" and (array % 1 == 0).all()):
        raise TypeError(f"indices must be whole numbers, and these are of {array.dtype}")
    return np.require(array, np.int64, ["C", "A"])


def expect(value: object, wanted: type) -> None:
    if not isinstance(value, wanted):
        raise TypeError(f"a {wanted.__name__} is needed, not a {type(value).__name__}")
