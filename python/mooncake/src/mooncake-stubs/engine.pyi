from ferry_mooncake.engine import *  # noqa: F403
