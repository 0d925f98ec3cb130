"""Ferry's plug-in for vLLM, which finds it by the entry point vllm.general_plugins.

Every process of vLLM imports this module, even one that does not use Ferry. So it registers only names, and the modules
behind them are imported when one is asked for.
"""

from contextlib import suppress
from importlib import metadata

from .._errors import InvalidError

# Ferry builds on parts of vLLM that are private, and that change in every release.
TESTED = ("0.33.0",)


def register() -> None:
    """Tells vLLM about Ferry's parts. vLLM calls it once in each process."""
    _register_connectors()
    with suppress(ImportError):  # from a release that lacks these hooks
        _register_weights()


def check_version(part: str, otherwise: str = "") -> None:
    """Refuses a release of vLLM that the named part has not been tested on."""
    if _release() not in TESTED:
        advice = f", or {otherwise}" if otherwise else ""
        raise InvalidError(
            f"ferry: {part} has been tested on vLLM {' and '.join(TESTED)}, and this is {_release()}; "
            f"install that release{advice}"
        )


def _register_connectors() -> None:
    from vllm.config import KVTransferConfig
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    KVConnectorFactory.register_connector("FerryConnector", f"{__name__}._kv.pull", "FerryConnector")
    KVConnectorFactory.register_connector("FerryPushConnector", f"{__name__}._kv.push", "FerryPushConnector")
    if _release() not in TESTED:
        return

    # vLLM chooses layouts and refuses unsafe settings by the names of NIXL's connectors, whose geometry Ferry's have.
    has_connector = KVTransferConfig.has_connector
    counterparts = {"NixlConnector": "FerryConnector", "NixlPushConnector": "FerryPushConnector"}

    def has_connector_or_counterpart(config: KVTransferConfig, name: str) -> bool:
        return bool(has_connector(config, name) or has_connector(config, counterparts.get(name, name)))

    KVTransferConfig.has_connector = has_connector_or_counterpart


def _register_weights() -> None:
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory
    from vllm.model_executor.model_loader import register_model_loader

    from .weights_loader import FerryModelLoader  # a loader cannot be registered by its name

    WeightTransferEngineFactory.register_engine("ferry", f"{__name__}.weights_engine", "FerryWeightTransferEngine")
    register_model_loader("ferry")(FerryModelLoader)


def _release() -> str:
    """Returns vLLM's version without the suffix of its build, such as +cpu."""
    return metadata.version("vllm").partition("+")[0]
