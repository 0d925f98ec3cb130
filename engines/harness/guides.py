"""The set-ups of the manual's guides."""

import re
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs/guides"


def commands_in(guide: str) -> str:
    """Returns a guide's first block of shell commands."""
    block = re.search(r"```sh\n(.*?)```", (GUIDES / guide).read_text(), re.S)
    assert block, f"{guide} has no commands"
    return block[1].replace("\\\n", "")
