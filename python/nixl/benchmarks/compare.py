"""Compare Ferry's drop-in with NIXL, default and tuned, and with Mooncake, in turns.

    compare.py calls  --ferry PYTHON --nixl PYTHON --mooncake PYTHON
    compare.py blocks --ferry PYTHON --nixl PYTHON --transport shm tcp tls --busy

"calls" times what an engine calls on every step. "blocks" moves scattered blocks of a KV cache, in NumPy's memory.
Each PYTHON is an interpreter that has the library and NumPy. Variables may come before it, as in a shell. Give --ferry
twice to compare two builds. Everything runs in a network namespace that has only loopback.
"""

import argparse
import json
import os
import re
import shlex
import signal
import socket
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

FERRY = {
    "shm": "FERRY_TRANSPORT=shm",
    "tcp": "FERRY_TRANSPORT=tcp FERRY_ENCRYPTION=off",
    "tls": "FERRY_TRANSPORT=tcp FERRY_ENCRYPTION=on",
}
UCX_TCP = "UCX_TLS=tcp UCX_NET_DEVICES=lo"
UCX_TUNED_TCP = f"{UCX_TCP} UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m"
UCX_TUNED_SHM = "UCX_TLS=posix,self UCX_POSIX_SEG_SIZE=60k UCX_POSIX_FIFO_SIZE=32 UCX_POSIX_ERROR_HANDLING=y"
# With its default limits, Mooncake fails a batch of a few thousand blocks.
MOONCAKE = "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER=65535 MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER=65535 MC_LOG_LEVEL=ERROR"
COMMON = "FERRY_LISTEN=127.0.0.1:0 FERRY_PEER_TIMEOUT=1h NIXL_LOG_LEVEL=WARN OMP_NUM_THREADS=1"

# It ends by itself if this process is killed.
SPIN = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"

Samples = dict[str, dict[str, list[float]]]  # by row, and then by library


class Group:
    """A process and its children. They are stopped outside their turns, since an idle NIXL agent spins."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, preexec_fn=os.setpgrp)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def ask(self, *question: object) -> Any:
        """Call a method of worker.py's Initiator."""
        assert self.process.stdin
        assert self.process.stdout
        with running([self]):
            print(json.dumps(question), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline() or sys.exit(f"{self.process.args!r} has failed"))


@contextmanager
def running(groups: list[Group]) -> Iterator[None]:
    for group in groups:
        group.signal(signal.SIGCONT)
    yield
    for group in groups:
        group.signal(signal.SIGSTOP)


def start(stack: ExitStack, command: list[str]) -> Group:
    group = Group(command)
    stack.callback(group.close)
    group.signal(signal.SIGSTOP)
    return group


def libraries(options: argparse.Namespace, transport: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the API and the command of each. Only Ferry encrypts, and Mooncake has no shared memory."""
    for index, python in enumerate(options.ferry):
        yield f"Ferry {index + 1}" if index else "Ferry", "nixl", f"{FERRY[transport]} {python}"
    if options.ferry_mooncake:
        yield "Ferry as Mooncake", "mooncake", f"{FERRY[transport]} {options.ferry_mooncake}"
    if options.nixl:
        default, tuned = ("", UCX_TUNED_SHM) if transport == "shm" else (UCX_TCP, UCX_TUNED_TCP)
        yield "NIXL", "nixl", f"{default} {options.nixl}"
        yield "NIXL, tuned", "nixl", f"{tuned} {options.nixl}"
    if options.mooncake:
        yield "Mooncake, TCP", "mooncake", f"{MOONCAKE} {options.mooncake}"


def start_workers(stack: ExitStack, options: argparse.Namespace, transport: str) -> dict[str, Group]:
    worker, pool = str(Path(__file__).with_name("worker.py")), options.pool if options.what == "blocks" else 16
    return {
        name: start(
            stack, ["env", *shlex.split(f"{COMMON} {python}"), worker, api, str(pool << 20), str(options.block)]
        )
        for name, api, python in libraries(options, transport)
    }


def compare_calls(workers: dict[str, Group], turns: int, only: str) -> None:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    calls = {name: worker.ask("list_calls") for name, worker in workers.items()}
    for _ in range(turns):
        for call in calls["Ferry"]:
            for name, worker in workers.items():
                if call in calls[name] and re.search(only, call):
                    samples[call][name].append(worker.ask("time_call", call))
    show("microseconds", list(workers), samples)


def compare_blocks(workers: dict[str, Group], spinners: list[Group], options: argparse.Namespace) -> None:
    speeds: Samples = defaultdict(lambda: defaultdict(list))
    blocked: Samples = defaultdict(lambda: defaultdict(list))
    for worker in workers.values():
        worker.ask("move_blocks", "READ", min(options.count, 4096))  # which connects
    for _ in range(options.turns):
        for operation in options.op:
            for busy in (False, True) if spinners else (False,):
                row = f"{operation}, busy" if busy else operation
                for name, worker in workers.items():
                    with running(spinners) if busy else nullcontext():
                        posting, whole = worker.ask("move_blocks", operation, options.count)
                    speeds[row][name].append(options.count * options.block / whole / 1e9)
                    blocked[row][name].append(posting * 1e3)
    show("GB/s", list(workers), speeds)
    show("the caller is blocked, ms", list(workers), blocked)
    ratios = {row: {name: divide(of["Ferry"], of[name]) for name in of} for row, of in speeds.items()}
    show("Ferry's speed over theirs", list(workers)[1:], ratios)
    if spinners:
        kept = {
            op: {name: divide(speeds[f"{op}, busy"][name], speeds[op][name]) for name in workers} for op in options.op
        }
        show("busy speed over idle", list(workers), kept)


def divide(these: list[float], those: list[float]) -> list[float]:
    return [this / that for this, that in zip(these, those, strict=True)]


def show(title: str, names: list[str], samples: Samples) -> None:
    def cell(values: list[float] | None) -> str:
        return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})" if values else ""

    if names:
        print(f"\n{title:34}", *(f"{name:>26}" for name in names))
        for row, of in samples.items():
            print(f"{row:34}", *(f"{cell(of.get(name)):>26}" for name in names), flush=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["calls", "blocks"])
    parser.add_argument("--ferry", action="append", required=True, metavar="PYTHON")
    parser.add_argument("--ferry-mooncake", metavar="PYTHON", help="one that has the drop-in for Mooncake")
    parser.add_argument("--nixl", metavar="PYTHON")
    parser.add_argument("--mooncake", metavar="PYTHON")
    parser.add_argument("--transport", nargs="+", choices=FERRY, default=["shm"])
    parser.add_argument("--op", nargs="+", choices=["READ", "WRITE"], default=["READ", "WRITE"])
    parser.add_argument("--busy", action="store_true", help="also move blocks while a process spins on each core")
    parser.add_argument("--only", default="", metavar="PATTERN", help="which calls to time")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--block", type=int, default=4096, help="the bytes of a block")
    parser.add_argument("--count", type=int, default=81920, help="the blocks of a transfer")
    parser.add_argument("--pool", type=int, default=1024, help="the MiB that each side picks blocks from")
    return parser.parse_args()


def main() -> None:
    options = parse()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # the other libraries listen on every interface
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *inside])
    for name in [name for name in os.environ if name.startswith(("FERRY_", "NIXL_", "UCX_", "MC_"))]:
        del os.environ[name]
    for transport in options.transport:
        print(f"\n== {transport}: the median of {options.turns} turns, with the least and the most")
        with ExitStack() as stack:
            workers = start_workers(stack, options, transport)
            if options.what == "calls":
                compare_calls(workers, options.turns, options.only)
            else:
                cores = os.sched_getaffinity(0) if options.busy else ()
                compare_blocks(workers, [start(stack, [sys.executable, "-c", SPIN]) for _ in cores], options)


if __name__ == "__main__":
    main()
