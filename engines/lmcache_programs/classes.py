"""What LMCache 0.5.7 has moved from lmcache.v1 to lmcache.inprocess.v1."""

from importlib import import_module
from importlib.util import find_spec

PACKAGE = "lmcache.inprocess.v1" if find_spec("lmcache.inprocess") else "lmcache.v1"

CreateStorageBackends = import_module(f"{PACKAGE}.storage_backend").CreateStorageBackends
CreateTransferChannel = import_module(f"{PACKAGE}.transfer_channel").CreateTransferChannel
LMCacheEngineConfig = import_module(f"{PACKAGE}.config").LMCacheEngineConfig
LMCacheMetadata = import_module(f"{PACKAGE}.metadata").LMCacheMetadata
