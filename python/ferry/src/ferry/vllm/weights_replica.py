"""One rank of a vLLM server, as a subscriber."""

import dataclasses
import os
import secrets
import socket
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from vllm.distributed import parallel_state
from vllm.logger import init_logger

from .. import _errors, weights
from .._agent import Agent
from . import check_version

check_version("loading weights")

from .weights_model import Destination  # noqa: E402

_logger = init_logger("vllm.ferry")  # so that it goes to vLLM's log
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Options:
    """What init_weight_transfer_engine and the loader take."""

    name: str = "policy"
    seeds: Sequence[str] = ()
    port: int | None = None  # of the first rank, for later servers to give as their seed
    timeout: float = 300

    @classmethod
    def parse(cls, given: Mapping[str, Any], defaults: "Options") -> "Options":
        kinds: dict[str, Any] = {"name": str, "seeds": str | list, "port": int | None, "timeout": int | float}
        for key, value in given.items():
            if key not in kinds:
                raise _errors.InvalidError(f"ferry: there is no option {key!r}; there are {', '.join(kinds)}")
            if not isinstance(value, kinds[key]):
                raise _errors.InvalidError(f"ferry: the option {key} cannot be a {type(value).__name__}")
        options = dataclasses.replace(defaults, **given)
        return dataclasses.replace(options, seeds=[options.seeds]) if isinstance(options.seeds, str) else options


def _groups() -> list[Any]:
    return [parallel_state.get_tp_group(), parallel_state.get_pcp_group(), parallel_state.get_pp_group()]


def is_first_rank() -> bool:
    return all(group.rank_in_group == 0 for group in _groups())


def is_raised_by_an_earlier_rank(error: object) -> bool:
    """Reports whether it is a failure of together, on any rank but the first."""
    return hasattr(error, "_on_every_rank") and not is_first_rank()


def together(work: Callable[[], _Result]) -> list[_Result]:
    """Returns the result of each rank of this replica, in order. If one fails then all do, and none is left waiting."""
    failure, results = None, list[Any]()
    try:
        results.append((work(), None))
    except Exception as error:
        failure = error
        results.append((None, str(error)))
    for group in _groups():
        if group.world_size > 1:
            gathered: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(gathered, results, group.cpu_group)
            results = [result for some in gathered for result in some]
    for rank, (_, text) in enumerate(results):
        if text is not None:
            failure = failure or _errors.Error(f"ferry: rank {rank} has failed: {text.removeprefix('ferry: ')}")
            vars(failure)["_on_every_rank"] = True
            raise failure
    return [result for result, _ in results]


def new_agent(port: int = 0, *, etcd: bool = True) -> Agent:
    """Takes only the host from FERRY_LISTEN, since every rank has the same environment."""
    host = os.environ.get("FERRY_LISTEN", "").rpartition(":")[0]
    name = f"vllm-{socket.gethostname()[:32]}-{os.getpid()}-{secrets.token_hex(2)}"
    unset = {key: "" for key in os.environ if not etcd and key.startswith("FERRY_ETCD_")}
    return Agent(name, settings={"FERRY_LISTEN": f"{host}:{port}", **unset})


def _on_meta(name: str, tensor: weights.Tensor) -> torch.Tensor:
    if not isinstance(dtype := getattr(torch, tensor.dtype, None), torch.dtype):
        raise _errors.InvalidError(f"ferry: tensor {name!r} is of the type {tensor.dtype}, which PyTorch does not have")
    return torch.empty(tensor.shape, dtype=dtype, device="meta")


# The models whose parameters have changed since all of the ranks last held one version. That outlasts a Replica.
_changed: "weakref.WeakSet[torch.nn.Module]" = weakref.WeakSet()


class Replica:
    """Every rank of the server makes one, and calls it, at the same time."""

    def __init__(self, model: torch.nn.Module, config: Any, options: Options, seeds: Sequence[str] = ()) -> None:
        self.options, self._model = options, model
        self._open = ExitStack()
        with self.closed_on_failure():
            first = together(lambda: self._start(config))[0]
            together(lambda: self._subscribe(model, config, [*seeds, *options.seeds], first))

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            yield
            on_failure.pop_all()

    def _start(self, config: Any) -> str:
        port = self.options.port if is_first_rank() else None
        self._agent = self._open.enter_context(
            new_agent(port + config.parallel_config.data_parallel_index if port else 0)
        )
        return self._agent.ticket

    def _subscribe(self, model: torch.nn.Module, config: Any, seeds: Sequence[str], first: str) -> None:
        name = self.options.name
        if not is_first_rank():  # which then leads later servers to this one
            self._agent.connect(first, timeout=self.options.timeout)
        if not seeds and not os.environ.get("FERRY_ETCD_ENDPOINTS"):
            raise _errors.InvalidError("ferry: without etcd, seeds must give the trainer's ticket or address")
        tensors = weights.describe(self._agent, name, seeds=seeds, timeout=self.options.timeout)
        self._destination = Destination(model, config, {key: _on_meta(key, value) for key, value in tensors.items()})
        parts = {f"{part.name}{list(part.start)}{list(part.extent)}": part for part in self._destination.values}
        self._subscriber = self._open.enter_context(
            weights.Subscriber(
                self._agent,
                name,
                {key: self._destination.values[part] for key, part in parts.items()},
                shards={key: weights.Box(tensors[p.name].shape, p.start, name=p.name) for key, p in parts.items()},
                seeds=seeds,
            )
        )
        sizes = self._destination.in_place, self._destination.staged
        _logger.info("Ferry reads %d bytes of %r in place, and %d through host memory", sizes[0], name, sizes[1])

    def _fetch_together(self, step: int | None) -> None:
        """Returns once all of the ranks hold one version, even if the trainer has gone on meanwhile."""
        while len(steps := set(together(lambda: self._fetch(step)))) > 1:  # noqa: B023
            step = max(steps)

    def _fetch(self, step: int | None) -> int:
        try:
            update = self._subscriber.update(step, timeout=self.options.timeout)
        except _errors.TornError:
            if self._destination.in_place:
                _changed.add(self._model)
            raise
        if self._destination.in_place and update.bytes:
            _changed.add(self._model)
        _logger.info("Ferry has fetched step %d: %d bytes, of which %d from the publisher", *update[:3])
        return update.step

    def load(self) -> None:
        """Fills a new model."""
        self._fetch_together(None)
        together(self._destination.load)
        _changed.discard(self._model)

    def check_reloadable(self) -> None:
        together(self._destination.check_reloadable)

    def update(self, step: int | None) -> None:
        """A server is torn if any rank has changed, even if that rank has all of the version."""
        try:
            self.check_reloadable()
            self._fetch_together(step)
            _changed.add(self._model)
            together(self._destination.reload)
        except Exception as cause:
            if any(together(lambda: self._model in _changed)):
                advice = "this server's model is torn, and must not serve until an update has succeeded"
                raise _errors.TornError(f"ferry: {advice}: {str(cause).removeprefix('ferry: ')}") from cause
            raise
        _changed.discard(self._model)

    def close(self) -> None:
        self._open.close()


def attach(model: torch.nn.Module, replica: Replica) -> None:
    """Keeps a replica with its model, where the loader leaves it for the engine."""
    vars(model)["_ferry_replica"] = replica


def attached(model: torch.nn.Module) -> Replica | None:
    return vars(model).get("_ferry_replica")


def detach(model: torch.nn.Module) -> None:
    if replica := vars(model).pop("_ferry_replica", None):
        replica.close()
