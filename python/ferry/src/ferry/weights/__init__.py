"""A trainer publishes each version of a model once, and every server gets it in its own sharding.

    weights = Publisher(agent, "policy", model.state_dict())  # on each rank of the trainer
    with weights.publish(step) as version:
        version.wait(timeout=30)

    weights = Subscriber(agent, "policy", model.state_dict(), shards={"*.o_proj.weight": Shard(1, rank, 3)}, seeds=...)
    version = weights.update()

Each server reads only its own bytes, and only those that have changed. Servers with the same shards pass them on.

A member finds the others through any one of them: one that its agent is connected to, one of its seeds, or one that
has used the same store of torch.distributed. A seed is what Agent.connect takes: a ticket, a name in etcd or, with
FERRY_SECRET, a host:port. With none, an agent that uses etcd tries every agent there. Members may start in any order.
"""

from ._files import load, load_async
from ._layouts import Box, Experts, Fused, Shard
from ._publisher import Publisher, Report, Version
from ._reports import Tensor
from ._subscriber import Subscriber, Update, describe, describe_async

__all__ = [
    "Box",
    "Experts",
    "Fused",
    "Publisher",
    "Report",
    "Shard",
    "Subscriber",
    "Tensor",
    "Update",
    "Version",
    "describe",
    "describe_async",
    "load",
    "load_async",
]
