"""An agent's configuration, as each of NIXL's two layers has it."""

from datetime import timedelta
from enum import Enum

from . import _enums

DEFAULT_COMM_PORT = 8888


class nixlAgentConfig:
    """Only useListenThread, listenPort and captureTelemetry have an effect."""

    def __init__(
        self,
        use_prog_thread: bool = False,
        use_listen_thread: bool = False,
        port: int = DEFAULT_COMM_PORT,
        sync_mode: _enums.nixl_thread_sync_t = _enums.nixl_thread_sync_t.NIXL_THREAD_SYNC_DEFAULT,
        num_workers: int = 1,
        pthr_delay_us: int = 0,
        lthr_delay_us: int = 100_000,
        capture_telemetry: bool = False,
        /,
    ) -> None:
        self.useProgThread = use_prog_thread
        self.useListenThread = use_listen_thread
        self.listenPort = port
        self.syncMode = sync_mode
        self.pthrDelay = pthr_delay_us
        self.lthrDelay = lthr_delay_us
        self.captureTelemetry = capture_telemetry
        self.etcdWatchTimeout = timedelta(seconds=5)


class nixl_thread_sync_t(Enum):
    """Accepted and ignored: every call is safe on any thread."""

    NIXL_THREAD_SYNC_NONE = _enums.nixl_thread_sync_t.NIXL_THREAD_SYNC_NONE
    NIXL_THREAD_SYNC_STRICT = _enums.nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT
    NIXL_THREAD_SYNC_RW = _enums.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
    NIXL_THREAD_SYNC_DEFAULT = _enums.nixl_thread_sync_t.NIXL_THREAD_SYNC_DEFAULT


class nixl_agent_config:
    """Ferry always makes progress by itself, so enable_prog_thread, num_threads and sync_mode have no effect."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: list[str] | tuple[str, ...] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, not a {type(sync_mode).__name__}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode

    def _lower(self) -> nixlAgentConfig:
        modes = nixl_thread_sync_t
        mode = self.sync_mode or (modes.NIXL_THREAD_SYNC_STRICT if self.enable_listen else modes.NIXL_THREAD_SYNC_NONE)
        config = nixlAgentConfig(self.enable_pthread, self.enable_listen, self.port, mode.value)
        config.captureTelemetry = self.capture_telemetry
        return config
