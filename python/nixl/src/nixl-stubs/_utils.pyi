from ferry_nixl._utils import *  # noqa: F403
