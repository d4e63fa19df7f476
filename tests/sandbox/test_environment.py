"""The user's caches, search paths and tools come along, and their secrets do not."""

import os
import sys

import pytest

from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap")
CACHES = [".cache/pre-commit", ".cache/uv", ".cache/pip", ".cache/ms-playwright", ".npm/_cacache", ".gradle/wrapper"]


def test_caches_are_read_and_written_but_the_users_copy_never_changes(desk):
    files = [desk.write(desk.home / cache / "download", "cached ") for cache in CACHES]
    for name in (".npmrc", ".npm/_logs/a", ".gradle/gradle.properties", ".cache/pre-commit/patch1", ".cache/other/a"):
        desk.write(desk.home / name, "hunter2")
    change = "; ".join(f"echo changed > {file}; touch {file}2" for file in files)
    desk.turn(
        call("run_command", command=f"cat {' '.join(map(str, files))}; grep -rs hunter ~; set -e; {change}"),
        call("run_command", command=f"cat {files[0]}"),
    )
    assert desk.results[0].ok and desk.results[0].text.startswith("cached " * len(files))
    assert "hunter2" not in desk.results[0].text and desk.results[1].text.startswith("changed")
    assert all(file.read_text() == "cached " and not os.path.exists(f"{file}2") for file in files)


def test_a_cache_that_a_variable_has_moved(desk, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(desk.write(desk.outside / "uv/download", "cached").parent))
    assert desk.sh("cat ${UV_CACHE_DIR:-~/.cache/uv}/download").text.startswith("cached")


def test_search_paths_come_along_with_their_folders(desk, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(desk.write(desk.outside / "lib/mine.py", "print('imported')").parent))
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/mine/lib")
    assert desk.sh("/usr/bin/python3 -m mine; echo $LD_LIBRARY_PATH").text.startswith("imported\n/opt/mine/lib\n")


def test_the_model_is_told_the_names_of_withheld_variables(desk, monkeypatch):
    monkeypatch.setenv("A_DATABASE_URL", "hunter2")
    assert "A_DATABASE_URL, which commands do not get" in desk.sh("echo $A_DATABASE_URL").text
    assert "Variables withheld: A_DATABASE_URL" in desk.server.requests[0].text
    assert "hunter2" not in desk.server.requests[-1].text


def test_pytest_and_ruff_run_in_plan_mode(desk, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    desk.write("test_a.py", "def test_a(tmp_path):\n    assert tmp_path.exists()\n")
    result = desk.sh("ruff check && pytest -q -W error::pytest.PytestCacheWarning", {"mode": "plan"})
    assert result.ok and "1 passed" in result.text and os.listdir() == ["test_a.py"]


def test_pips_mirrors_come_along_without_a_password(desk):
    desk.write(
        desk.home / ".config/pip/pip.conf",
        "[global]\r\nindex-url = http://me:hunter2@a.test/\r\nextra-index-url = http://b.test/ # ours\r\n"
        "trusted-host =\r\n    b.test\r\n    c.test\r\ntimeout = 5\r\n",
    )
    text = desk.sh("echo $PIP_INDEX_URL,$PIP_EXTRA_INDEX_URL,$PIP_TRUSTED_HOST").text
    assert text.startswith(",http://b.test/,b.test c.test\n")


def test_npms_registry_comes_along_and_nothing_else_of_its_file(desk):
    desk.write(desk.home / ".npmrc", "registry=http://a.test/\n  _authToken=hunter2\ncafile=${CERTIFICATES}/ca.pem\n")
    assert desk.sh("echo $NPM_CONFIG_REGISTRY,$NPM_CONFIG_CAFILE").text.startswith("http://a.test/,\n")
