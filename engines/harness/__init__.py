"""What the engines' tests share. They run under .ci/engines, which engines/README.md describes."""

from .environments import FERRY_IN_USE, MODEL, Environment
from .forks import ForkServer
from .guides import commands_in
from .hosts import SECRET, Host, one_host, two_hosts
from .processes import STALL, Process, wait_until
from .s3 import S3, start_s3

__all__ = [
    "FERRY_IN_USE",
    "MODEL",
    "S3",
    "SECRET",
    "STALL",
    "Environment",
    "ForkServer",
    "Host",
    "Process",
    "commands_in",
    "one_host",
    "start_s3",
    "two_hosts",
    "wait_until",
]
