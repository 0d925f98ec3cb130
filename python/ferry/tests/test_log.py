"""libferry's log, in Python and in C."""

import logging
import logging.handlers
import os
import queue
import socket
import subprocess
import sys
import textwrap

import pytest

import ferry

# An agent warns of a caller with the wrong secret, and has logged that by the time it has closed.
PROVOKE = """
    owner, caller = (ferry.Agent(name, settings={"FERRY_SECRET": name * 16}) for name in "ab")
    with owner, caller, contextlib.suppress(ferry.DeniedError):
        caller.connect(owner.address)
"""


def run(source, **options):
    source = "import contextlib, logging, os, ferry\n" + "".join(map(textwrap.dedent, source))
    return subprocess.run([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, timeout=100, **options)


@pytest.fixture
def records():
    logger, taken = logging.getLogger("ferry"), queue.Queue()
    handler = logging.handlers.QueueHandler(taken)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lambda text: next(record for record in iter(lambda: taken.get(timeout=30), None) if text in record.message)
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)


def test_records_reach_the_logger_at_their_level(agent, records):
    with ferry.Agent("watched") as watched:
        agent.connect(watched.ticket)
        record = records("peer=watched")
        assert (record.levelno, record.message.split()[0]) == (logging.INFO, "connected")
        host, _, port = watched.address.rpartition(":")
        with socket.create_connection((host, port)) as caller:
            caller.sendall(bytes(4096))
            assert records("connection not admitted").levelno == logging.WARNING


@pytest.mark.parametrize(
    ("prelude", "variable", "shown"),
    [
        ("", "", ["connection not admitted"]),
        ("", "info", ["connection not admitted", "connected"]),
        ("", "off", []),
        ("logging.getLogger('ferry').setLevel('ERROR')\n", "", []),
    ],
)
def test_a_program_with_no_handlers_sees_what_it_asks_for(prelude, variable, shown):
    connect = "a, b = ferry.Agent('a'), ferry.Agent('b'); a.connect(b.ticket).close()\n"
    done = run([prelude, PROVOKE, connect], stderr=subprocess.PIPE, env=os.environ | {"FERRY_LOG_LEVEL": variable})
    lines = done.stderr.splitlines()
    assert [
        text for text in ("connection not admitted", "connected") if any(s.startswith(text) for s in lines)
    ] == shown


@pytest.mark.parametrize("prelude", ["", "ferry._lib.load(); ferry._native.log_to(2, '')\n"], ids=["Python", "as in C"])
def test_a_broken_standard_error_is_survived(prelude):
    reader, writer = os.pipe()
    os.close(reader)
    done = run([prelude, PROVOKE, "print('survived', flush=True); os._exit(0)"], stderr=writer)
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "survived\n")


def test_a_full_log_drops_lines_and_says_how_many():
    fill = """
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        room = os.write(writer, bytes(1 << 20))
        ferry._lib.load()
        ferry._native.log_to(writer, "")
    """
    done = run([fill, PROVOKE, "os.read(reader, room)\n", PROVOKE, "print(os.read(reader, room).decode())"])
    assert done.stdout.startswith('level=WARN msg="the log had no room" dropped=1\n')
