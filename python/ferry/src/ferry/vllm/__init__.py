"""Ferry's plug-in for vLLM, which finds it by the entry point vllm.general_plugins.

Every process of vLLM imports this module, even one that does not use Ferry. So it registers only names, and the modules
behind them are imported when one is asked for.
"""

from importlib import metadata

from .._errors import InvalidError

# Ferry builds on parts of vLLM that are private, and that change in every release.
TESTED = ("0.33.0",)


def register() -> None:
    """Tells vLLM about Ferry's parts. vLLM calls it once in each process."""


def check_version(part: str, otherwise: str = "") -> None:
    """Refuses a release of vLLM that the named part has not been tested on."""
    if _release() not in TESTED:
        advice = f", or {otherwise}" if otherwise else ""
        raise InvalidError(
            f"ferry: {part} has been tested on vLLM {' and '.join(TESTED)}, and this is {_release()}; "
            f"install that release{advice}"
        )


def _release() -> str:
    """Returns vLLM's version without the suffix of its build, such as +cpu."""
    return metadata.version("vllm").partition("+")[0]
