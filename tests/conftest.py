import ctypes.util
import os
import re
import signal
import sys

import pytest

from tests.support.desk import Desk
from tests.support.programs import do_without, need
from tests.support.server import Server
from tests.support.small_model import small_model

_SETTINGS_OF_THE_MACHINE = re.compile(
    r"XDG_\w+|OTEL_\w+|GIT_\w+|NO_COLOR|CLAUDE_\w+|VIRTUAL_ENV|\w+_API_KEY|(OPENAI|ANTHROPIC|DEEPSEEK|KIMI|MODEL)_\w+"
    r"|(AWS|AZURE|BEDROCK|VERTEX|GOOGLE|CLOUD_ML|CLOUDSDK)_\w+|\w+_CA_BUNDLE"
)


def pytest_configure(config):
    os.environ["ENKIBALL_TOKENIZER"] = "0"  # It would download its table.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # After a shell's &, every command would ignore it.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The same under nohup.
    config.addinivalue_line("markers", "needs(*programs): skipped without them, except in CI")
    config.addinivalue_line("markers", "heavy: run only by .ci/full")


def pytest_xdist_auto_num_workers():
    """A test spends half of its time waiting for a terminal or a process."""
    return min(2 * (os.cpu_count() or 1), 16)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("heavy") or "gguf" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(3_600))


def pytest_runtest_setup(item):
    need(*(program for marker in item.iter_markers("needs") for program in marker.args))


@pytest.fixture
def server():
    server = Server()
    yield server
    server.stop()
    assert not server.faults


@pytest.fixture
def desk(tmp_path, server, monkeypatch):
    desk = Desk(tmp_path.resolve(), server)
    for name in filter(_SETTINGS_OF_THE_MACHINE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(desk.home))
    monkeypatch.chdir(desk.project)
    yield desk
    desk.clear_away()


@pytest.fixture(scope="session")
def gguf(request):
    """A real model, kept in pytest's cache. The first run downloads 270 MB from Hugging Face."""
    if sys.platform == "linux" and not ctypes.util.find_library("gomp"):
        do_without("llama.cpp needs libgomp, which is not installed")
    try:
        return small_model(request.config.cache.mkdir("model"))
    except OSError as error:
        do_without(f"the model cannot be downloaded: {error}")
