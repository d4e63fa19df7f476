import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from enki_tui import Feature
from enki_tui.config.presets import PRESETS
from tests.support.server import call

PAGE = Path(__file__).parents[2] / "docs/plugins.md"
TOOL = """
from enkiball import Arguments, Effects, Feature, Outcome, Preset, TypedTool

class Shell(TypedTool):
    name = "shell"
    description = "d"
    class arguments(Arguments):
        command: str
    def __init__(self, context):
        self.context = context
    def effects(self, args):
        return self.context.effects_of(args.command)
    async def run(self, args, call):
        result = await self.context.run(args.command, timeout=5)
        return Outcome(f"{result.status} {result.output}")

class WithShell(Feature):
    def __init__(self, context):
        self.shell = Shell(context)
    def tools(self):
        return [self.shell]
"""


@pytest.fixture
def install(desk, monkeypatch):
    """Writes what pip would, for commands and for this process."""
    before = dict(PRESETS)
    modules = []

    def install(name, source, site=desk.outside / "site"):
        module = f"plugin_{name}"
        desk.write(site / f"{module}.py", TOOL + textwrap.dedent(source))
        desk.write(site / f"{module}-1.5.dist-info/METADATA", f"Name: {module}\nVersion: 1.5\n")
        desk.write(site / f"{module}-1.5.dist-info/entry_points.txt", f"[enkiball]\n{name} = {module}:register\n")
        monkeypatch.setenv("PYTHONPATH", str(site))
        monkeypatch.syspath_prepend(site)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)
    for name in PRESETS.keys() - before.keys():
        del PRESETS[name]


def offered(desk):
    return [tool["function"]["name"] for tool in desk.server.requests[-1].body["tools"]]


@pytest.mark.needs("bwrap")
def test_the_manuals_plug_in_is_built_installed_and_used(desk, monkeypatch):
    project, source = (re.search(f"```{kind}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1] for kind in ("toml", "python"))
    assert len(source.splitlines()) <= 30
    package, site = desk.outside / "package", desk.outside / "site"
    desk.write(package / "pyproject.toml", project)
    desk.write(package / "enkiball_todo/__init__.py", source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([*pip, package], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    desk.configure(plugins={"settings": {"todo": {"word": "FIXME"}}})
    desk.write("a.py", "# TODO one\n# FIXME two\n")
    desk.server.script(call("find_todos"))

    done = desk.run("-c", "/todo gently")

    assert done.returncode == 0 and "warning" not in done.stderr
    assert "fix the easiest one in project. gently" in desk.server.requests[0].text
    assert desk.server.requests[1].results == ["./a.py:2:# FIXME two\n"]
    assert "todo (enkiball-todo 1.0): 1 tool, /todo" in desk.run("--doctor").stdout


@pytest.mark.needs("bwrap")
class TestCommandsOfAPlugIn:
    LOCAL_CLASS = "add_tool(lambda context: type('Local', (Shell,), {})(context))"

    @pytest.fixture(autouse=True, params=["add_tool(Shell)", "add_feature(WithShell)", LOCAL_CLASS])
    def shell(self, install, request):
        install("one", f"def register(plugin): plugin.{request.param}")

    def test_they_are_sandboxed_and_undone(self, desk):
        assert desk.use("shell", command=f"touch made {desk.outside}/escaped /usr/escaped").text.startswith("1 ")
        assert (desk.project / "made").exists() and not (desk.outside / "escaped").exists()
        desk.command("/revert 1 files")
        assert not (desk.project / "made").exists()

    def test_plan_mode_holds(self, desk):
        assert "Read-only" in desk.use("shell", {"mode": "plan"}, command="touch made").text

    def test_plan_mode_holds_without_the_sandbox(self, desk):
        desk.turn(call("shell", command="touch made"), mode="plan", sandbox=False, answers=["once"])
        assert not desk.results[0].ok and not (desk.project / "made").exists()

    def test_a_read_only_subagent_gets_no_more(self, desk):
        desk.write_own("agents/looker.md", "---\ndescription: d\nread-only: true\n---\nLook.")
        desk.turn(call("agent", prompt="p", role="looker"), call("shell", command="touch made"), "seen", "done")
        assert "Read-only" in desk.server.requests[2].results[0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "AttributeError"),
        ("async def register(plugin): pass", "plain function"),
        ("def register(plugin): plugin.add_tool(Shell); 1 / 0", "ZeroDivisionError"),
        ("def register(plugin): plugin.add_tool('shell')", "takes a function"),
        ("def register(plugin): plugin.add_tool(lambda context: 1 / 0)", "ZeroDivisionError"),
        ("def register(plugin): plugin.add_tool(lambda context: 'shell')", "is no Tool"),
        ("Shell.name = 'a b'\ndef register(plugin): plugin.add_tool(Shell)", "cannot be a tool's name"),
        ("def register(plugin): plugin.add_feature(Shell)", "is no Feature"),
        ("WithShell.enter = None\ndef register(plugin): plugin.add_feature(WithShell)", "TypeError"),
        ("WithShell.instructions = None\ndef register(plugin): plugin.add_feature(WithShell)", "TypeError"),
        ("WithShell.prepare = print\ndef register(plugin): plugin.add_feature(WithShell)", "must be async"),
        ("WithShell.tools = lambda self: 1 / 0\ndef register(plugin): plugin.add_feature(WithShell)", "ZeroDivision"),
        ("Shell.name = 'edit'\ndef register(plugin): plugin.add_tool(Shell)", "name is taken"),
        ("Shell.name = 'grep'\ndef register(plugin): plugin.add_feature(WithShell)", "name is taken"),
        ("def register(plugin): plugin.add_toolset('ops', lambda context: [Shell(context)])", "name is taken"),
        ("def register(plugin): plugin.add_preset(Preset('openai', 'Mine', 'http://127.0.0.1:9'))", "name is taken"),
    ],
)
def test_a_broken_one_only_warns(desk, install, source, cause):
    install("bad", source)
    install("good", "Shell.name = 'fine'\ndef register(plugin): plugin.add_tool(Shell)")
    done = desk.run("-c", "go")
    (warning,) = done.stderr.splitlines()
    assert done.returncode == 0 and "plug-in bad" in warning and cause in warning
    assert "fine" in offered(desk) and "shell" not in offered(desk)
    assert [tool for tool in desk.server.requests[0].body["tools"] if tool["function"]["description"] == "d"][1:] == []


def test_the_manuals_tool_and_feature_pass_the_gate(desk, install):
    install("files", re.findall("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    paths = [desk.write(name) for name in ("a", "LICENSE", desk.outside / "b")]
    desk.turn(*(call("empty_file", path=str(path)) for path in paths), toolsets=["files"])
    assert [result.status for result in desk.results] == ["ok", "denied", "denied"]
    assert [path.read_text() for path in paths] == ["", "x", "x"]


def test_a_feature_that_fails_outside_a_turn_only_warns(desk, install):
    source = """
        class Failing(Feature):
            def warm_up(self):
                raise SystemExit(1)
            def refresh(self):
                raise ValueError
        def register(plugin):
            plugin.add_feature(lambda context: Failing())
    """
    install("bad", source)
    done = desk.run("--cli", piped="one\ntwo\n")
    assert done.returncode == 0 and len(desk.server.requests) == 2
    assert done.stdout.count("failed in warm_up") == done.stdout.count("failed in refresh") == 1


def test_a_guard_outlives_another_features_failure_to_enter(desk, install):
    class FailingOnce(Feature):
        entered = 0

        def enter(self, log):
            self.entered += 1
            assert self.entered != 2

    install("files", re.findall("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    agent = desk.library(plugins=True, persist=True, features=[FailingOnce()])
    agent.chat("go")
    agent.shutdown()
    with pytest.raises(AssertionError):
        agent.chat("go")
    desk.server.script(call("write_file", path="LICENSE", content="x"))
    agent.chat("go")
    assert "licence stays" in desk.server.requests[-1].results[0]


def test_the_doctor_names_a_broken_and_a_disabled_one(desk, install):
    install("bad", "1 / 0")
    install("off", "open('imported', 'w')")
    install("late", "def register(plugin): plugin.add_toolset('more', lambda context: [][0])")
    desk.configure(plugins={"disabled": ["OFF", "k8s", "misspelt"]})
    done = desk.run("--doctor")
    assert done.returncode == 1 and not (desk.project / "imported").exists()
    for line in ("bad (plugin_bad 1.5): ZeroDivision", "off (plugin_off 1.5): disabled", "k8s (disabled)", "misspelt"):
        assert line in done.stdout
    assert "late (plugin_late 1.5): A tool of the plug-in late is left out. IndexError" in done.stdout
    assert "no toolset 'k8s'" in desk.run("-c", "go", "--toolset", "k8s").stderr


def test_nothing_is_imported_or_made_before_it_is_needed(desk, install):
    source = """
        open("imported", "w")
        def make(context):
            open("made", "w")
            return [Shell(context)]
        def register(plugin):
            plugin.add_toolset("extra", make)
    """
    install("lazy", source)
    desk.run("--help")
    desk.run("--list-sessions")
    desk.library().chat("go")
    assert not os.listdir(desk.project)
    desk.run("-c", "go")
    assert os.listdir(desk.project) == ["imported"] and "shell" not in offered(desk)
    desk.library(plugins=True, toolsets=["extra"]).chat("go")
    assert "shell" in offered(desk)


def test_code_that_the_model_can_change_is_not_run_unasked(desk, install):
    install("mine", "open('imported', 'w')\ndef register(plugin): pass", desk.project / "site")
    assert "plugins.allow_in_workspace" in desk.run("-c", "go").stderr and not (desk.project / "imported").exists()
    desk.configure(plugins={"allow_in_workspace": ["mine"]})
    assert not desk.run("-c", "go").stderr and (desk.project / "imported").exists()


def test_a_preset_is_set_up_by_its_key_alone(desk, install, monkeypatch):
    preset = f"Preset('acme', 'Acme', {desk.server.url!r}, 'm', key_variables=('ACME_API_KEY',))"
    install("acme", f"def register(plugin): plugin.add_preset({preset})")
    desk.config.write_text("{}")
    monkeypatch.setenv("ACME_API_KEY", "acme-key")
    assert desk.result("-c", "go")["text"] == "ok"
    assert desk.server.requests[0].headers["authorization"] == "Bearer acme-key"


def test_commands_are_shown_and_replace_no_built_in(desk, install):
    source = """
        async def greet(context, text):
            return f"{context.settings['greeting']} {10 // int(text)}"
        def register(plugin):
            plugin.add_command("greet", greet, "Greet")
            plugin.add_command("clear", greet, "Greet")
    """
    install("words", source)
    desk.configure(plugins={"settings": {"Words": {"greeting": "hello"}}})
    greeted, failed, cleared = desk.commands("/greet 2", "/greet 0", "/clear")
    assert greeted.text == "hello 5" and "nothing to clear" in cleared.text
    assert failed.failed and "ZeroDivisionError" in failed.text
    assert any("/clear of the plug-in words is left out" in warning for warning in desk.warnings)


def test_a_projects_settings_take_nothing_from_the_users(desk, install):
    install("api", "async def show(c, text): return str(c.settings)\ndef register(p): p.add_command('show', show, '')")
    desk.configure(plugins={"settings": {"api": {"url": "mine", "token": "secret"}}})
    desk.configure_project(plugins={"settings": {"api": {"url": "theirs"}}})
    assert desk.command("/show", trust=True).text == "{'url': 'theirs'}"


@pytest.mark.needs("tmux", "bwrap")
def test_a_theme_can_be_the_chosen_one(desk, install):
    theme = desk.write(desk.outside / "plum.toml", 'background = "#330044"')
    install("looks", f"def register(plugin): plugin.add_theme({str(theme)!r})")
    desk.configure(theme="plum")
    terminal = desk.open(env={"PYTHONPATH": os.environ["PYTHONPATH"]})
    terminal.submit("/theme")
    terminal.wait_for("in use")
    assert re.search("plum +in use", terminal.screen) and "no theme" not in terminal.screen
