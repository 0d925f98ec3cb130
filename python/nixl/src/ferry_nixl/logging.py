"""The logger `nixl`, which prints as NIXL's does."""

import functools
import logging
import os
import sys
from typing import Any

__all__ = ["LOGGING_CONFIG", "get_logger", "set_log_level_by_env", "setup_logging"]

_FORMAT = "%(asctime)s NIXL %(levelname)-7s %(filename)s:%(lineno)d %(message)s"
_DATE_FORMAT = "%Y-%m-%d %H:%M:%S"
_LEVELS = {"TRACE": "DEBUG", "DEBUG": "DEBUG", "INFO": "INFO", "WARN": "WARNING", "ERROR": "ERROR", "FATAL": "CRITICAL"}

# What setup_logging does, for programs that adapt it and pass it to dictConfig.
LOGGING_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "loggers": {"nixl": {"level": "INFO", "propagate": False, "handlers": ["consoleHandler"]}},
    "handlers": {
        "consoleHandler": {
            "class": "logging.StreamHandler",
            "stream": "ext://sys.stdout",
            "level": "INFO",
            "formatter": "simpleFormatter",
        }
    },
    "formatters": {"simpleFormatter": {"format": _FORMAT, "datefmt": _DATE_FORMAT}},
}


def set_log_level_by_env(nixl_logger: logging.Logger) -> None:
    """Give a logger the level in NIXL_LOG_LEVEL, if that is set."""
    wanted = os.environ.get("NIXL_LOG_LEVEL", "").strip().upper()
    if wanted in _LEVELS:
        nixl_logger.setLevel(_LEVELS[wanted])
        nixl_logger.info("NIXL_LOG_LEVEL is %s", wanted)
    elif wanted:
        nixl_logger.warning("NIXL_LOG_LEVEL is ignored, as %r is not one of %s", wanted, ", ".join(_LEVELS))


@functools.cache
def setup_logging() -> None:
    """Send the logger to standard output, once. dictConfig would close the handlers of the whole program."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter(_FORMAT, _DATE_FORMAT))
    logger = logging.getLogger("nixl")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    set_log_level_by_env(logger)


def get_logger(name: str) -> logging.Logger:
    """Return the logger of a module, below `nixl`."""
    setup_logging()
    return logging.getLogger("nixl." + name.lstrip("_"))
