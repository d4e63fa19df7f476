import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.desk import ENKIBALL
from tests.support.server import call

SOURCE = Path(__file__).parents[1]
OLDEST, NEWEST = "3.11.2", "3.14"  # The oldest is Debian 12's.
# Read now, before a test gives itself an empty home: the installers' settings and caches are in the real one.
MACHINE = dict(os.environ)


def run(*argv):
    done = subprocess.run(list(map(str, argv)), env=MACHINE, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=SOURCE, check=True)
    return next(folder.glob("*.whl"))


def runs_a_command(desk, *command):
    desk.server.script(call("run_command", command="echo $((7000+42))"), "done")
    subprocess.run([*command, "-c", "go"], stdin=subprocess.DEVNULL, check=True)
    assert "7042" in desk.server.requests[-1].text


def works(desk, *command):
    """It takes a turn with a prompt, a role and a skill of its own, and draws a styled screen in a shipped theme."""
    desk.configure(theme="light", titles=False, method=True)
    calls = (call("skill", name="review"), call("run_command", command="echo $((6000+42))"), call("agent", prompt="p"))
    desk.server.script(*calls, "a report", "all done")
    terminal = desk.open("--allow", "run_command", "go", command=command)
    terminal.wait_for("all done")
    seen = desk.server.requests[-1].text
    assert all(part in seen for part in ("You are Enkiball", "Hypothesis", "git diff HEAD", "6042", "a report"))
    assert "theme" not in terminal.screen
    terminal.submit("/tasks")
    terminal.wait_for("Esc back")
    runs_a_command(desk, *command, "--no-sandbox")


@pytest.mark.needs("tmux", "bwrap")
def test_the_wheel_has_all_that_it_needs(desk, wheel):
    zipfile.ZipFile(wheel).extractall(unpacked := desk.outside / "site")
    shipped = {path.relative_to(SOURCE) for path in SOURCE.glob("enki_tui/**/*") if path.suffix in (".md", ".tcss")}
    assert shipped and all((unpacked / path).exists() for path in shipped)
    start = f"import sys; sys.path.insert(0, {str(unpacked)!r}); import enkiball, enki_tui.main as main"
    works(desk, sys.executable, "-c", f"{start}; assert 'outside' in main.__file__ + enkiball.__file__; main.main()")


@pytest.mark.heavy
@pytest.mark.needs("tmux", "bwrap", "git", "micromamba")
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_it_installs_from_a_wheel_and_from_a_git_url(desk, wheel, version):
    python = desk.outside / "python/bin/python"
    run("micromamba", "create", "-q", "-y", "-p", python.parents[1], "-c", "conda-forge", f"python={version}", "pip")
    for source in (wheel, f"git+{SOURCE.as_uri()}"):
        run(python, "-m", "pip", "uninstall", "-q", "-y", "enki-tui")
        run(python, "-m", "pip", "install", "-q", source)
        works(desk, str(python.with_name("enkiball")))
        program = "from enkiball import Enkiball; print(Enkiball().chat('go').content)"
        assert subprocess.run([python, "-c", program], capture_output=True, text=True).stdout == "ok\n"


@pytest.mark.heavy
@pytest.mark.needs("micromamba")
def test_what_depends_on_later_fixes_of_python_works_on_the_oldest(tmp_path):
    python = tmp_path / "python/bin/python"
    run("micromamba", "create", "-q", "-y", "-p", python.parents[1], "-c", "conda-forge", f"python={OLDEST}", "pip")
    run(python, "-m", "pip", "install", "-q", "-e", SOURCE, "pytest<9", "pytest-timeout", "pytest-xdist")
    tests = ("core", "tools/test_logs.py", "mcp/test_servers.py", "mcp/test_managing.py")
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(SOURCE / "tests" / name for name in tests))


@pytest.mark.parametrize("flags", [pytest.param([], marks=pytest.mark.needs("bwrap")), ["--no-sandbox"]])
def test_commands_run_on_a_python_that_was_built_for_an_old_c_library(desk, flags):
    start = "import os; vars(os).pop('O_PATH', 0); vars(os).pop('memfd_create', 0); import enki_tui.__main__"
    runs_a_command(desk, sys.executable, "-c", start, *flags)


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, `(?:x)*+` matches wrongly, and Debian 12 has 3.11.2. `(?>(?:x)*)` means the same."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")
    sources = list(SOURCE.glob("enki_tui/**/*.py"))
    assert sources and [path for path in sources if possessive.search(path.read_text())] == []


@pytest.mark.heavy
@pytest.mark.needs("tmux", "bwrap", "micromamba")
def test_the_portable_archive_runs_where_there_is_no_python(desk):
    shutil.unpack_archive(run(SOURCE / ".ci/portable", desk.outside).strip(), moved := desk.outside / "a folder")
    (link := desk.outside / "link").symlink_to(moved / "enkiball/enkiball")
    pythons = {Path(sys.base_prefix, "lib", f"python3.{sys.version_info.minor}"), *Path("/usr/lib").glob("python3*")}
    hidden = [part for path in (*pythons, SOURCE) for part in ("--tmpfs", str(path))]
    works(desk, "bwrap", "--dev-bind", "/", "/", *hidden, str(link))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion(desk, shell):
    assert "output-format" in desk.run("--completion", shell).stdout


def test_bash_completes_flags_and_their_values(desk):
    def completed(*words):
        script = f"""eval "$({ENKIBALL} --completion bash)"; COMP_WORDS=(enkiball "$@"); COMP_CWORD=$#
            $(complete -p enkiball | grep -o '_shtab[a-z_]*') 2>/dev/null; echo "${{COMPREPLY[@]}}" """
        return subprocess.run(["bash", "-c", script, "-", *words], capture_output=True, text=True).stdout.split()

    (desk.project / "source").mkdir()
    assert completed("--rech") == ["--recheck"] and completed("--risk", "d") == ["danger"]
    assert [name.rstrip("/") for name in completed("--cwd", "so")] == ["source"]


@pytest.mark.parametrize("where", ["beside", "on the path"])
def test_the_doctor_notices_the_old_program(desk, where):
    assert "0.1.4" not in desk.run("--doctor").stdout
    if where == "beside":
        (record := desk.outside / "enkiball-0.1.4.dist-info").mkdir()
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: enkiball\nVersion: 0.1.4\n")
    else:
        (desk.outside / "enkiball").write_text("#!/usr/bin/python3\nfrom enkiball.cli import main\n")
    env = os.environ | {"PYTHONPATH": str(desk.outside), "PATH": f"{os.environ['PATH']}:{desk.outside}"}
    assert "uninstall enkiball" in desk.run("--doctor", env=env).stdout
