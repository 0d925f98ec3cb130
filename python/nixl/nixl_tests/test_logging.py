"""What is printed. The logger is set up once, so each test has a process of its own."""

import re

import pytest

from .kit import python

LEVELS = """
    from nixl.logging import get_logger
    for level in (10, 20, 30, 40):
        get_logger("_mine").log(level, "%s", get_logger("_mine").name)
"""


def test_lines_go_to_standard_output_once_in_one_format():
    output = python("import logging, sys; logging.basicConfig(stream=sys.stdout)", LEVELS)
    line = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d NIXL %s <string>:\d nixl\.mine\n"
    assert re.fullmatch("".join(line % level for level in ("INFO   ", "WARNING", "ERROR  ")), output)


@pytest.mark.parametrize(
    ("setting", "levels"),
    [("error", ["ERROR"]), ("WARN", ["WARNING", "ERROR"]), ("loud", ["WARNING", "INFO", "WARNING", "ERROR"])],
)
def test_the_environment_sets_the_level(setting, levels, monkeypatch):
    monkeypatch.setenv("NIXL_LOG_LEVEL", setting)
    assert re.findall(r" NIXL (\w+) ", python(LEVELS)) == levels


def test_the_configuration_is_one_for_dictconfig():
    again = "import logging.config, nixl; logging.config.dictConfig(nixl.LOGGING_CONFIG)"
    assert re.findall(r" NIXL (\w+) ", python(again, LEVELS)) == ["INFO", "WARNING", "ERROR"]


def test_an_agent_reports_itself_and_its_back_ends():
    output = python("import nixl, os; agent = nixl.nixl_agent('mine'); os._exit(0)")
    assert re.search(r" Backend UCX was instantiated\n.* Initialized NIXL agent: mine\n$", output)


@pytest.mark.differs("Logging")
def test_one_line_says_that_ferry_is_in_use():
    output = python("import nixl, os; agents = nixl.nixl_agent('a'), nixl.nixl_agent('b'); os._exit(0)")
    assert len(re.findall(r"NIXL INFO .* Ferry \d+\.\d+\.\d+ is in use in place of NIXL\n", output)) == 1


@pytest.mark.differs("Logging")
def test_importing_leaves_the_programs_own_log_open(tmp_path):
    python(f"""
        import logging
        logging.basicConfig(filename={str(tmp_path / "log")!r}, filemode="w")
        import nixl
        logging.error("after the import")
    """)
    assert "after the import" in (tmp_path / "log").read_text()
