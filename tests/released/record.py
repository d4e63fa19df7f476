"""Has a release write its files, and keeps them for test_opening.py.

    python -m tests.released.record PATH/TO/bin/enkiball tests/released/version-N

The release runs in bubblewrap, where its folders have neutral paths.
"""

import json
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.support.server import Server, call

WORKSPACE, HOME = Path("/srv/project"), Path("/srv/home")
MODES = "modes.json"  # Git keeps neither permissions nor empty folders.
# What is rebuilt on demand is left out.
_KEPT = (
    "project",
    "home/.config/enkiball/enki.json",
    "home/.config/enkiball/state.json",
    "home/.config/enkiball/trust.json",
    "home/.config/enkiball/memory.sqlite",
    "home/.config/enkiball/sessions/project-*",
    "home/.cache/enkiball/checkpoints",
)


def write_inputs(root, server):
    models = {"m": {"context_window": 32_000}, "chosen": {"context_window": 32_000}}
    settings = {
        "providers": {"test": {"api_key": "secret-test-key", "base_url": server.url, "models": models}},
        "permissions": {"allow": ["sandbox(git)"], "deny": ["run_command(git push*)"]},
        "auto_compact": {"threshold_ratio": 0.8},
        "titles": False,
    }
    hooks = {"PreToolUse": [{"matcher": "Bash", "command": "sh guard.sh"}]}
    files = {
        "home/.config/enkiball/enki.json": json.dumps(settings),
        "project/.enkiball/enki.json": json.dumps({"hooks": hooks}),
        "project/guard.sh": 'if grep -q forbidden; then echo "The guard says no." >&2; exit 2; fi\n',
        "project/notes.txt": "mine\n",
        "project/deploy.key": "private\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "project/deploy.key").chmod(0o600)
    Image.new("RGB", (3, 2), "teal").save(root / "project/walrus.png")


def use_release(command, root, server):
    def run(*arguments, lines=""):
        mounts = ["--dev-bind", "/", "/", "--bind", root, WORKSPACE.parent, "--chdir", WORKSPACE]
        env = {"HOME": str(HOME), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "COLUMNS": "200"}
        argv = ["bwrap", *mounts, command, *arguments]
        return subprocess.run(argv, input=lines, env=env, text=True, stdout=subprocess.PIPE, check=True).stdout

    trust = re.search(r"/trust [0-9a-f]{64}", run("--cli", lines="/trust\n"))[0]
    run("--cli", lines=f"{trust}\n/model test/chosen\n/memory on\n")

    server.script(
        call("memory", action="save", text="The staging host is called heron."),
        call("agent", prompt="Count the otters."),
        call("run_command", command="echo The census found $((4000 + 117)) otters."),
        "I have counted them.",
        "Noted.",
    )
    run("--headless", "-c", "The ticket is WALRUS-2291. Count the otters.")
    for number in range(3):
        server.script(f"Part {number}. " + "The tide comes in and goes out. " * 60)
        run("--headless", "--continue", "-c", "Go on.")
    server.side_reply = lambda request: "The otters were counted, and the tide was described."
    run("--cli", "--continue", lines="/compact\n/session rename Otter census\n")

    server.script("A teal square.")
    run("--headless", "--continue", "-c", "What is this?", "--image", "walrus.png")
    server.script(call("run_command", command="echo spoilt > notes.txt; echo new > made.txt; rm deploy.key"), "Tidied.")
    run("--headless", "--continue", "-c", "Tidy up.")


def keep(root, target):
    tops = [path for pattern in _KEPT for path in root.glob(pattern)]
    modes = {}
    for path in sorted(path for top in tops for path in (top, *top.rglob("*"))):
        name = path.relative_to(root)
        modes[f"{name}/" if path.is_dir() else str(name)] = f"{stat.S_IMODE(path.stat().st_mode):o}"
        if path.is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)
    (target / MODES).write_text(json.dumps(modes, indent=1) + "\n")


def main(command, target):
    Path(target).mkdir()
    server = Server()
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), server)
        use_release(command, Path(folder), server)
        keep(Path(folder), Path(target))
    server.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
