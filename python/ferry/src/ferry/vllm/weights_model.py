"""Gives the parts that a vLLM rank loads their memory, and makes the model use what has arrived there.

A part goes straight into its parameter if vLLM keeps it there as it is. Any other has a buffer in host memory, from
which vLLM's own code converts, quantises or repacks it. Either way the published bytes stay, for relaying.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader.reload import layerwise, meta, sanitize
from vllm.model_executor.offloader.base import NoopOffloader, get_offloader
from vllm.platforms import current_platform

from .. import _errors
from .weights_trace import Part, Recorder, Trace, Write, replay

Layer = torch.nn.Module

_ALIGNMENT = 64


def _method(layer: Layer) -> Any:
    return getattr(layer, "quant_method", None)


def _parameters(layer: Layer) -> dict[str, torch.Tensor]:
    return {name: parameter for name, parameter in layer._parameters.items() if parameter is not None}


def _has_first_layout(layer: Layer) -> bool:
    """Reports whether its parameters have the shapes, types and strides that it was built with."""
    live = _parameters(layer)
    return all(
        name in live and (live[name].shape, live[name].dtype, live[name].stride()) == (p.shape, p.dtype, p.stride())
        for name, p in layerwise.get_layerwise_info(layer).restore_metadata[0].items()
    )


def _is_plain(layer: Layer) -> bool:
    """Reports whether it can be loaded again just as it is, since processing it has changed no parameter."""
    method = _method(layer)
    if method is None:
        return not is_deferred_attention_layer(layer) and _has_first_layout(layer)
    known = type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod)
    return known and _has_first_layout(layer) and _parameters(layer)["weight"].dim() == 2


def _keeps_bytes(layer: Layer) -> bool:
    """Reports whether processing leaves the memory of its parameters as it was loaded."""
    method = _method(layer)
    if type(method) is UnquantizedFusedMoEMethod:
        return current_platform.is_cuda() and method.unquantized_backend.name == "TRITON" and _has_first_layout(layer)
    return _is_plain(layer)


def _why_weights_move(model: Layer, config: Any) -> str | None:
    if hasattr(model, "process_weights_after_loading"):
        return f"{type(model).__name__} processes its weights as a whole, which vLLM does only at the start"
    if not isinstance(get_offloader(), NoopOffloader):
        return "its weights are offloaded to the CPU"
    if config.parallel_config.enable_eplb:
        return "its experts are moved between ranks (--enable-eplb)"
    return None


def _why_experts_are_fixed(model: Layer) -> str | None:
    for name, layer in model.named_modules():
        if isinstance(method := _method(layer), UnquantizedFusedMoEMethod) and method.moe_kernel is not None:
            kind = type(method.moe_kernel.fused_experts)
            repacks = kind.process_weights_after_loading is not FusedMoEExperts.process_weights_after_loading
            if repacks and method.unquantized_backend.name != "FLASHINFER_CUTLASS":  # which then does nothing
                return f"{kind.__name__} repacks {name}, which vLLM does only at the start"
    return None


def check_updatable(model: Layer, config: Any) -> None:
    """Refuses a model that would not be as after a fresh load."""
    _refuse_update(_why_weights_move(model, config) or _why_experts_are_fixed(model))


def _refuse_update(why: str | None) -> None:
    if why:
        raise _errors.InvalidError(f"ferry: this server's weights cannot be updated: {why}")


@contextmanager
def _on_meta(model: Layer) -> Iterator[None]:
    """Gives each layer the tensors that it was built with, without memory. Afterwards every attribute is as before."""
    saved = [(layer, dict(vars(layer))) for layer in model.modules()]
    twins: dict[int, torch.Tensor] = {}  # so that tied parameters stay tied

    def twin(tensor: torch.Tensor | None, layer: Layer) -> Any:
        if tensor is not None and id(tensor) not in twins:
            made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
            made.__class__, made.__dict__ = type(tensor), dict(vars(tensor))
            twins[id(tensor)] = sanitize.restore_layer_refs(made, layer)
            if hasattr(made, "weight_loader"):
                made.weight_loader = layerwise._get_original_loader(made)
        return None if tensor is None else twins[id(tensor)]

    try:
        for layer, _ in saved:
            built = None if _is_plain(layer) else layerwise.get_layerwise_info(layer).restore_metadata
            for i, kind in enumerate(("_parameters", "_buffers")):
                tensors = vars(layer)[kind]
                if built:
                    tensors = {name: t for name, t in tensors.items() if t is None or name in meta.SKIP_TENSORS}
                    tensors |= built[i]
                vars(layer)[kind] = {name: twin(tensor, layer) for name, tensor in tensors.items()}
        yield
    finally:
        for layer, attributes in saved:
            vars(layer).clear()
            vars(layer).update(attributes)


def _check_complete(model: Layer, trace: Trace, loaded: set[str]) -> None:
    """vLLM itself would go on with a parameter that is uninitialised, or that keeps an old scale."""
    for prefix, layer in model.named_modules():
        if is_deferred_attention_layer(layer):  # whose scales have defaults
            continue
        makes_scales = getattr(_method(layer), "uses_meta_device", False)
        for name, parameter in _parameters(layer).items():
            if not parameter.numel() or name == "input_scale_ub" or (makes_scales and not name.endswith("weight")):
                continue
            path, writes = f"{prefix}.{name}".lstrip("."), trace.writes_to(parameter)
            if not writes and path not in loaded:
                raise _errors.NotFoundError(f"ferry: nothing that is published goes to the model's {path}")
            if writes and _is_partly_filled(layer, parameter, writes):
                raise _errors.NotFoundError(f"ferry: what is published fills only a part of the model's {path}")


def _is_partly_filled(layer: Layer, parameter: torch.Tensor, writes: list[Write]) -> bool:
    """Is for parameters that several tensors fill: those of fused linear layers, and those of experts."""
    written = sum(write.elements for write in writes)
    if (unpadded := getattr(parameter, "weight_loader_numel", None)) is not None:
        return bool(written < unpadded)
    if isinstance(layer, LinearBase):
        return hasattr(parameter, "output_dim") and written < parameter.numel()
    if not isinstance(_method(layer), FusedMoEMethodBase) or parameter.dim() != 3:
        return False
    # Quantised experts may have any padding, but each has the same.
    stride, by_expert = parameter.stride(0), [0] * len(parameter)
    for write in writes:
        experts = range(write.start // stride, (write.end - 1) // stride + 1)
        for expert in experts:
            by_expert[expert] += write.elements // len(experts)
    return min(by_expert) < max(by_expert)


def _record(model: Layer, published: Mapping[str, torch.Tensor]) -> Trace:
    recorder = Recorder(published)
    try:
        with recorder:
            loaded = model.load_weights(recorder.placeholders())  # type: ignore[operator]
    except Exception as cause:
        name = recorder.trace.latest
        what = f"{name}, of the shape {list(published[name].shape)}" if name else "what is published"
        raise _errors.InvalidError(f"ferry: {type(model).__name__} cannot load {what}: {cause!r}") from cause
    _check_complete(model, recorder.trace, set(loaded or ()))
    return recorder.trace


def _why_writes_are_lost(model: Layer, published: Mapping[str, torch.Tensor]) -> str | None:
    """vLLM rebuilds a layer from the calls of its weight_loaders, and keeps the old values of what goes past those."""
    recorder = Recorder(published)

    def unrecorded(loader: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(loader)
        def load(*arguments: Any, **options: Any) -> Any:
            direct, recorder.trace.writes = recorder.trace.writes, {}
            try:
                return loader(*arguments, **options)
            finally:
                recorder.trace.writes = direct

        return load

    rebuilt = {prefix: layer for prefix, layer in model.named_modules() if not _is_plain(layer)}
    with _on_meta(model):
        twins: dict[str, Any] = {
            f"{prefix}.{name}": twin
            for prefix, layer in rebuilt.items()
            for name, twin in _parameters(layer).items()
            if name not in meta.SKIP_TENSORS
        }
        if not twins:
            return None
        for twin in twins.values():
            twin.weight_loader = unrecorded(layerwise._get_original_loader(twin))
        with recorder:
            model.load_weights(recorder.placeholders())  # type: ignore[operator]
        for path, twin in twins.items():
            if recorder.trace.writes_to(twin):
                return f"{type(model).__name__} writes {path} without its weight_loader, which vLLM's reloading misses"
    return None


def _allocate(parts: list[Part], published: Mapping[str, torch.Tensor]) -> dict[Part, torch.Tensor]:
    sizes = [math.prod(part.extent) * published[part.name].element_size() for part in parts]
    rooms = [size + -size % _ALIGNMENT for size in sizes]
    memory = torch.empty(sum(rooms), dtype=torch.uint8, device="cpu").split_with_sizes(rooms)
    return {
        part: room[:size].view(published[part.name].dtype).view(part.extent)
        for part, size, room in zip(parts, sizes, memory, strict=True)
    }


class _Layers(Layer):
    """Stands for a model that has only some of its layers, for vLLM's reloading."""

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self._layers = layers

    def modules(self, *_: Any, **__: Any) -> Iterator[Layer]:
        return iter(self._layers)


class Destination:
    """The memory of one rank's parts of the published tensors, which are given on the meta device."""

    @torch.no_grad()
    def __init__(self, model: Layer, config: Any, published: Mapping[str, torch.Tensor]) -> None:
        self._model, self._config, self.published = model, config, published
        # A server that sleeps unmaps its parameters, and may discard their bytes.
        stay = not config.model_config.enable_sleep_mode and not _why_weights_move(model, config)
        kept = {layer: _parameters(layer) for layer in model.modules() if stay and _keeps_bytes(layer)}
        changed = {id(p) for layer in model.modules() if layer not in kept for p in _parameters(layer).values()}
        self.values: dict[Part, torch.Tensor] = {}
        with _on_meta(model):
            self._trace = _record(model, published)
            for layer, parameters in kept.items():
                for name, twin in _parameters(layer).items():
                    live = parameters.get(name)
                    if live is not None and id(live) not in changed and live.is_contiguous() and not live.is_meta:
                        self._place(live, twin)
        self.in_place = sum(tensor.nbytes for tensor in self.values.values())
        self.values |= _allocate([part for part in self._trace.needed() if part not in self.values], published)
        self.staged = sum(tensor.nbytes for tensor in self.values.values()) - self.in_place

    def _place(self, live: torch.Tensor, twin: torch.Tensor) -> None:
        flat = live.data.as_subclass(torch.Tensor).view(-1)
        for part, start in self._trace.copies_to(twin):
            self.values.setdefault(part, flat[start : start + math.prod(part.extent)].view(part.extent))

    @functools.cached_property
    @torch.no_grad()
    def _why_not_reloadable(self) -> str | None:
        return _why_writes_are_lost(self._model, self.published)

    def check_reloadable(self) -> None:
        """Is for a model that has been processed, since that decides which of its layers are rebuilt."""
        _refuse_update(self._why_not_reloadable)

    @torch.no_grad()
    def load(self) -> None:
        """Loads the values into a model that has not been processed yet. A copy onto itself costs nothing."""
        self._model.load_weights(replay(self.published, self._trace, self.values))  # type: ignore[operator]

    @torch.no_grad()
    def reload(self) -> None:
        """Loads the values into a model that has been serving."""
        plain = {layer: _is_plain(layer) for layer in self._model.modules()}
        rebuilt = _Layers([layer for layer in plain if not plain[layer]])
        layerwise.initialize_layerwise_reload(rebuilt)
        try:
            self.load()
            for layer in plain:
                if plain[layer] and (method := _method(layer)):
                    method.process_weights_after_loading(layer)  # on a CPU, a tied head has a packed copy
        finally:
            layerwise.finalize_layerwise_reload(rebuilt, self._config.model_config)
