import functools
import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import Environment, one_host, processes  # noqa: E402

LOG_LINES = 150


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run more than the plain cases")
    parser.addoption("--nixl", action="store_true", help="use NVIDIA's NIXL, and Mooncake itself")
    parser.addoption("--seed", default="0", help="choose other faults for the churn test")


def pytest_configure():
    if "ENGINES_WORK" not in os.environ:
        raise pytest.UsageError("these tests run under .ci/engines, which installs the engines and isolates them")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if config.option.nixl and item.get_closest_marker("ferry_only"):
            return False
        return config.option.all or item.get_closest_marker("plain")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def pytest_runtest_logstart():
    processes.recent[:] = [process for process in processes.recent if process.running]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for process in processes.recent:
            report.sections.append((f"The end of {process.log_path}", "\n".join(process.log.splitlines()[-LOG_LINES:])))
    return report


@pytest.fixture(scope="session")
def environment(request, tmp_path_factory):
    """environment("vllm") holds requirements/vllm.txt, and is switched to Ferry unless --nixl was given."""

    @functools.cache
    def make(name, library="NIXL"):
        made = Environment(name, tmp_path_factory.mktemp(name), library)
        if not request.config.option.nixl:
            made.switch_to_ferry()
        elif library == "Mooncake":
            made.install_mooncake()
        return made

    return make


@pytest.fixture
def host():
    """A host with only loopback, for one test."""
    with one_host() as made:
        yield made
