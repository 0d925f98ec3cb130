"""Fails if the compiled module gives away a reference to None, True or False that it does not own.

Those are immortal since Python 3.12, so .ci/python runs this with the wheel on the oldest version that it serves.
"""

import sys

import ferry

CALLS = 1000

with ferry.Agent("agent") as agent:
    request = agent.prepare(agent.alloc(8).all(), agent.alloc(8).all())
    before = [sys.getrefcount(value) for value in (None, True, False)]
    for _ in range(CALLS):
        agent.notifications()
        request.start().wait()
        ferry.concat([])
    for value, earlier in zip((None, True, False), before, strict=True):
        if abs(change := sys.getrefcount(value) - earlier) > CALLS / 2:
            sys.exit(f"the references to {value} have changed by {change}")
