"""The Python program of docs/tutorial.md, as it is written."""

import re
import subprocess
import sys


def test_the_tutorial_runs(root):
    listings = dict(re.findall(r"^```(\w+)\n(.*?)^```", (root / "docs" / "tutorial.md").read_text(), re.S | re.M))
    program = [sys.executable, "-c", listings["python"]]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as prefill:
        try:
            ticket = prefill.stdout.readline().strip()
            assert subprocess.check_output([*program, ticket], text=True, timeout=60) == listings["text"]
            assert prefill.wait(timeout=60) == 0
            assert prefill.stdout.read() == "decode has read req-17\n"
        finally:
            prefill.kill()
