"""Mooncake's TransferEngine, implemented by Ferry. Programs import it as mooncake.

docs/guides/from-mooncake.md says what differs. The public modules are loaded under both names, so they define nothing.
"""
