"""Real Harbor installs the agent, runs it on tasks of our own, and judges them. `.ci/full` puts Harbor in .venv."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.server import Say, call

SOURCE = Path(__file__).parents[2]
BIN = Path(os.environ.get("HARBOR_BIN", SOURCE / ".venv/harbor/bin"))
MACHINE = dict(os.environ)  # The installers' settings are in the real home.
pytestmark = [pytest.mark.heavy, pytest.mark.needs("bwrap", str(BIN / "harbor"))]


def write_task(folder, instruction, check, files=(), seconds=300):
    texts = {
        "task.toml": f'version = "1.0"\n[agent]\ntimeout_sec = {seconds}\n[verifier]\ntimeout_sec = 60\n',
        "instruction.md": instruction,
        "environment/README": "A task.",
        "tests/test.sh": f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n",
        **{f"environment/{name}": text for name, text in dict(files).items()},
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def validate(path):
    done = subprocess.run([BIN / "python", "-m", "harbor.utils.trajectory_validator", path], capture_output=True)
    assert done.returncode == 0, done


def test_it_solves_tasks_leaves_a_server_running_and_reports_each_trial(tmp_path, server):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tasks = tmp_path / "tasks"
    adds = "python3 -c 'import sums; assert sums.add(2, 3) == 5'"
    write_task(
        tasks / "fix", '/app/sums.py subtracts; it\'s "$(wrong)".', adds, {"sums.py": "add = lambda a, b: a - b\n"}
    )
    write_task(tasks / "serve", "Serve the folder.", f"sleep 2 && curl -sfo /dev/null 127.0.0.1:{port}/README")
    write_task(tasks / "slow", "Take too long.", "test -e /app/never", seconds=30)
    scripts = {
        '/app/sums.py subtracts; it\'s "$(wrong)".': [
            call("read_file", path="/app/sums.py"),
            call("edit", path="/app/sums.py", old_text="a - b", new_text="a + b"),
        ],
        "Serve the folder.": [
            call("run_command", command=f"python3 -m http.server -b 127.0.0.1 {port}", background=True)
        ],
        "Take too long.": [call("list_dir"), Say("Let me think", then="hang")],
    }
    server.always(
        lambda r: next((steps.pop(0) for words, steps in scripts.items() if words in r.text and steps), "Done.")
    )

    done = subprocess.run(
        [
            *(BIN / "harbor", "run", "--path", tasks, "--jobs-dir", tmp_path / "jobs", "--n-concurrent", "1"),
            *(
                "--agent",
                "enki_tui.harbor:Enkiball",
                "--model",
                "openai/m",
                "--env",
                "bubblewrap_environment:Bubblewrap",
            ),
        ],
        env=MACHINE
        | {"OPENAI_API_KEY": "secret-test-key", "OPENAI_BASE_URL": server.url, "PYTHONPATH": str(Path(__file__).parent)}
        | {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    trials = {path.parent.name.partition("__")[0]: path for path in tmp_path.glob("jobs/*/*/result.json")}
    results = {name: json.loads(path.read_text()) for name, path in trials.items()}
    errors = {name: (result["exception_info"] or {}).get("exception_type") for name, result in results.items()}
    assert errors == {"fix": None, "serve": None, "slow": "AgentTimeoutError"}, results
    rewards = {name: result["verifier_result"]["rewards"]["reward"] for name, result in results.items()}
    assert rewards == {"fix": 1, "serve": 1, "slow": 0}
    assert server.requests[0].headers["authorization"] == "Bearer secret-test-key"
    for name, path in trials.items():
        validate(path.parent / "agent/trajectory.json")
        assert results[name]["agent_result"]["n_input_tokens"] > 0
    assert not [
        path for path in tmp_path.glob("jobs/**/*") if path.is_file() and b"secret-test-key" in path.read_bytes()
    ]


def test_a_session_with_subagents_summaries_and_broken_calls_is_a_valid_trajectory(desk):
    broken = Say("Hm.", calls=[("read_file", "{not json"), ("list_dir", {})], thinking="Look first.")
    desk.turn(broken, call("agent", prompt="count"), "Three.", "Done.")
    desk.commands("/compact")
    desk.go_on(Say("cut", finish="length"), max_steps=1)
    path = desk.outside / "trajectory.json"
    path.write_text(desk.run("--export", desk.logs[0].stem, "--format", "atif").stdout)
    validate(path)
