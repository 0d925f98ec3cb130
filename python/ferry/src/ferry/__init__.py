"""Ferry moves bytes between processes, GPUs, files and object stores.

There are six nouns: Agent, Region, List, Share, Peer and Request. There is one verb, Agent.copy. Whether it is a
remote read, a remote write, a file load or an upload follows from the regions. Every method may be called from any
thread, and those that wait on a peer have an asyncio version whose name ends in _async. A Group adds MPI's
collectives and messages.

Importing this package does not load libferry. The first Agent, Bucket or Group does.
"""

from . import weights
from ._agent import Agent
from ._errors import (
    ActiveError,
    CancelledError,
    ClosedError,
    DeniedError,
    Error,
    ExistsError,
    ForkError,
    InvalidError,
    LimitError,
    MismatchError,
    NotFoundError,
    PeerLostError,
    RangeError,
    RevokedError,
    TimeoutError,
    TornError,
)
from ._groups import Envelope, Group
from ._lists import List, concat
from ._peers import Event, EventKind, Notification, Peer
from ._regions import AzureContainer, Bucket, Gate, Region
from ._requests import Request, Stats
from ._rings import Ring
from ._shares import Access, Share

__version__ = "0.2.0"  # the distribution takes its version from here

READ, WRITE = Access.READ, Access.WRITE

__all__ = [
    "READ",
    "WRITE",
    "Access",
    "ActiveError",
    "Agent",
    "AzureContainer",
    "Bucket",
    "CancelledError",
    "ClosedError",
    "DeniedError",
    "Envelope",
    "Error",
    "Event",
    "EventKind",
    "ExistsError",
    "ForkError",
    "Gate",
    "Group",
    "InvalidError",
    "LimitError",
    "List",
    "MismatchError",
    "NotFoundError",
    "Notification",
    "Peer",
    "PeerLostError",
    "RangeError",
    "Region",
    "Request",
    "RevokedError",
    "Ring",
    "Share",
    "Stats",
    "TimeoutError",
    "TornError",
    "concat",
    "weights",
]

# Tracebacks then show the names that a program uses.
for _public in list(globals().values()):
    if isinstance(_public, type) and issubclass(_public, Error):
        _public.__module__ = __name__
