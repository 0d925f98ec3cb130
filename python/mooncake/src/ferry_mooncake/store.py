"""Says that Mooncake's store is not provided."""

raise ImportError(
    "mooncake.store is not provided: Ferry stands in for Mooncake here, and has only mooncake.engine.TransferEngine. "
    "To use Mooncake's store, run `pip uninstall ferry-mooncake`",
    name=__name__,
)
