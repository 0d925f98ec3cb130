from ferry_nixl._api import *  # noqa: F403
