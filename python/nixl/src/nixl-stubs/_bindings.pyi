from ferry_nixl._bindings import *  # noqa: F403
