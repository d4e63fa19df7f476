"""`!COMMAND` and `!!COMMAND`: typing one is its approval, and nothing else is."""

import pytest

from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap", "git", "tmux")
COMMIT = "!git commit -q --allow-empty -m typed"
ON_HOST = "!!touch ../outside/made"


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    desk.repository()


def has_committed(desk):
    return "typed" in desk.git("log", "--format=%s")


def ended(desk, count):
    return eventually(lambda: sum(log.read_text().count('"turn_end"') for log in desk.logs) >= count)


def type_in(desk, terminal, *lines):
    for count, line in enumerate(lines, 1):
        terminal.submit(line)
        assert ended(desk, count), terminal.screen


@pytest.mark.parametrize("front_end", [[], ["--cli"]])
def test_it_has_git_and_the_network_and_with_two_marks_the_host(desk, front_end):
    terminal = desk.open(*front_end, showing="sandbox" if not front_end else "/help")
    reach = f"!: <>/dev/tcp/127.0.0.1/{desk.server.server_port} && touch reached; touch ../outside/sandboxed"
    type_in(desk, terminal, COMMIT, reach, ON_HOST)
    assert has_committed(desk) and (desk.project / "reached").exists()
    assert [path.name for path in desk.outside.iterdir()] == ["made"]


@pytest.mark.parametrize(
    "flags", [["--no-approval"], ["--mode", "plan"], ["--deny", "sandbox(git)", "--deny", "host_command"]]
)
def test_what_is_refused_stays_refused(desk, flags):
    type_in(desk, desk.open(*flags), COMMIT, ON_HOST)
    assert not has_committed(desk) and not (desk.outside / "made").exists()


def test_a_grant_counts_under_no_approval(desk):
    type_in(desk, desk.open("--no-approval", "--allow", "sandbox(git)"), COMMIT)
    assert has_committed(desk)


def test_piped_lines_are_not_typed(desk):
    desk.run("--cli", piped=f"{COMMIT}\n{ON_HOST}\n")
    assert not has_committed(desk) and not (desk.outside / "made").exists()


def test_a_line_on_the_command_line_asks(desk):
    desk.open(ON_HOST, showing="on the host")
    assert not (desk.outside / "made").exists()


def test_a_programs_front_end_asks(desk):
    source = "from enkiball import Enkiball, EnkiballCLI\nEnkiballCLI(agent=Enkiball(approval=True)).run()"
    terminal = desk.open_program(source, showing="/help")
    terminal.submit(ON_HOST)
    terminal.wait_for("outside the sandbox")
    assert not (desk.outside / "made").exists()
