"""The official conformance suite's client scenarios. It needs Node 22."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mcp_servers import npm_program

pytestmark = [pytest.mark.heavy, pytest.mark.needs("node", "unshare", "ip")]
CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
SCENARIOS = [
    "initialize",
    "tools_call",
    "elicitation-sep1034-client-defaults",
    "sse-retry",
    "auth/metadata-default",
    "auth/metadata-var1",
    "auth/metadata-var2",
    "auth/metadata-var3",
    "auth/basic-cimd",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    "auth/token-endpoint-auth-basic",
    "auth/token-endpoint-auth-post",
    "auth/token-endpoint-auth-none",
    "auth/pre-registration",
    "auth/2025-03-26-oauth-metadata-backcompat",
    "auth/2025-03-26-oauth-endpoint-fallback",
    "auth/resource-mismatch",
    "auth/offline-access-scope",
    "auth/offline-access-not-supported",
    "auth/client-credentials-jwt",
    "auth/client-credentials-basic",
    "auth/cross-app-access-complete-flow",
]


def suite(*arguments, cwd):
    """In a network of its own, since its servers listen on every interface."""
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    argv = [*alone, "node", npm_program("conformance"), *arguments]
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=180)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_no_scenario_is_left_out(tmp_path):
    assert re.findall(r"^ +- (\S+)", suite("list", "--client", cwd=tmp_path), re.M) == SCENARIOS


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes(scenario, tmp_path):
    report = suite("client", "--command", CLIENT, "--scenario", scenario, "--timeout", "120000", cwd=tmp_path)
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", report), report
