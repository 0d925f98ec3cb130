from ferry_nixl.logging import *  # noqa: F403
