"""The names of mooncake.engine."""

from ferry_mooncake._engine import TransferEngine
from ferry_mooncake._values import TransferNotify, TransferOpcode

__all__ = [
    "SUPPORT_CUDA",
    "SUPPORT_EFA",
    "SUPPORT_HIP",
    "SUPPORT_INTRA_NVLINK",
    "SUPPORT_MNNVL",
    "SUPPORT_MUSA",
    "Read",
    "TransferEngine",
    "TransferNotify",
    "TransferOpcode",
    "Write",
]

Read, Write = TransferOpcode.Read, TransferOpcode.Write

# These are options of Mooncake's build. GPU memory and EFA work, but a CUDA build has methods that this lacks.
SUPPORT_CUDA = SUPPORT_EFA = SUPPORT_HIP = SUPPORT_INTRA_NVLINK = SUPPORT_MNNVL = SUPPORT_MUSA = False
