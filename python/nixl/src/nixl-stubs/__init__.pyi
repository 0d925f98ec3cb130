from ferry_nixl import *  # noqa: F403
