"""The load format "ferry". Every process of vLLM imports this module, so the rest is imported only to load a model."""

from contextlib import ExitStack
from typing import Any

from vllm.config import get_current_vllm_config, replace
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from .. import _errors, weights


class FerryModelLoader(BaseModelLoader):
    """Loads from running servers or a trainer, or without seeds from the model's files. Later servers load from it."""

    def download_model(self, model_config: Any) -> None:
        if not self.load_config.model_loader_extra_config.get("seeds"):
            self._files(model_config)

    def _files(self, model_config: Any) -> str:
        location = str(model_config.model_weights or model_config.model)
        if "://" in location:
            return location
        default = DefaultModelLoader(replace(self.load_config, load_format="safetensors", model_loader_extra_config={}))
        return str(default._prepare_weights(location, None, model_config.revision, False, None)[0])

    def load_weights(self, model: Any, model_config: Any) -> None:
        from .weights_replica import Options, Replica, attach, is_first_rank, new_agent, together

        config, options = (
            get_current_vllm_config(),
            Options.parse(self.load_config.model_loader_extra_config, Options()),
        )
        if model_config is not config.model_config:
            raise _errors.InvalidError("ferry: a draft model needs another load format, in its draft_load_config")
        with ExitStack() as publishing:

            def publish_files() -> list[str]:
                if options.seeds or not is_first_rank():
                    return []
                # In etcd it would offer these files to every other server, as the trainer of the same name.
                agent = publishing.enter_context(new_agent(etcd=False))
                files = publishing.enter_context(weights.Publisher(agent, options.name, self._files(model_config)))
                publishing.enter_context(files.publish(0))
                return [agent.ticket]

            replica = Replica(model, config, options, together(publish_files)[0])
            with replica.closed_on_failure():
                replica.load()
        attach(model, replica)
