"""The steps of docs/ci.md that call Enkiball, as they are written there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.server import call

PAGE = Path(__file__).parents[2] / "docs/ci.md"
pytestmark = pytest.mark.needs("bwrap")


def run_step(desk, job):
    workflows = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL))
    (steps,) = (workflow["jobs"][job]["steps"] for workflow in workflows if job in workflow["jobs"])
    (step,) = (step for step in steps if step.get("name") == job.title())
    given = {"ANTHROPIC_API_KEY": "secret-ci-key", "BASE": "main"}
    env = os.environ | {name: given[name] for name in step["env"]} | {"RUNNER_TEMP": str(desk.outside)}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    env["MODEL_PROVIDER"] = "test"
    argv = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_the_review_gets_the_diff_and_can_change_and_leak_nothing(desk, server):
    desk.repository()
    desk.git("update-ref", "refs/remotes/origin/main", "HEAD")
    desk.write("sums.py", "add = lambda a, b: a - b\n")
    desk.git("add", "-A")
    desk.git("commit", "-qm", "Add")
    server.script(call("run_command", command="env; rm sums.py"), "sums.py:1 subtracts.")
    done = run_step(desk, "review")
    assert done.returncode == 0, done
    assert "+add = lambda" in server.requests[0].text and "secret-ci-key" not in server.requests[1].text
    assert (desk.outside / "review.md").read_text() == "sums.py:1 subtracts.\n" and not desk.git("status", "-s")


@pytest.mark.parametrize(("content", "status"), [("a + b", 0), ("a * b", 3)])
def test_the_fix_succeeds_only_if_the_tests_pass(desk, server, content, status):
    desk.write(".venv/bin/python", f'#!/bin/sh\nexec {sys.executable} "$@"\n').chmod(0o755)
    desk.write("test_sums.py", "from sums import add\ndef test_add(): assert add(2, 3) == 5\n")
    desk.write("sums.py", "add = lambda a, b: (a - b)\n")
    server.script("It looks right.", call("run_command", command=f"echo 'add = lambda a, b: {content}' > sums.py"))
    done = run_step(desk, "fix")
    assert done.returncode == status, done
    assert "1 failed" in server.requests[1].text
