"""A trainer that shards a matrix by rows over two ranks updates a server that shards it by columns over three.

Each rank would be a process, on any host. Here they are agents of one.
"""

import numpy as np
from ferry.weights import Publisher, Shard, Subscriber

import ferry

matrix = np.zeros((8, 10), np.float32)
trainers = [ferry.Agent(f"trainer-{rank}") for rank in range(2)]
seed = trainers[0].ticket  # or with FERRY_SECRET, its host:port

publishers = [
    Publisher(
        agent,
        "policy",
        {"o_proj.weight": matrix[4 * rank : 4 * rank + 4]},
        shards={"*.weight": Shard(0, rank, 2)},
        rank=rank,
        ranks=2,
        seeds=seed if rank else (),
    )
    for rank, agent in enumerate(trainers)
]
columns = [np.empty((8, width), np.float32) for width in (4, 4, 2)]
subscribers = [
    Subscriber(
        ferry.Agent(f"server-{rank}"),
        "policy",
        {"o_proj.weight": part},
        shards={"*.weight": Shard(1, rank, 3)},
        seeds=seed,
    )
    for rank, part in enumerate(columns)
]

for step in range(3):
    matrix[:] = np.random.default_rng(step).random(matrix.shape)
    with publishers[0].publish(step) as version, publishers[1].publish(step):
        for subscriber in subscribers:
            subscriber.update(timeout=30)
        print(f"Step {step} has reached", *version.wait(timeout=30, subscribers=3).updated)
    assert (np.hstack(columns) == matrix).all()
