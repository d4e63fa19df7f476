import json
import shlex

import pytest

from enki_tui.agent.setup import Setup
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.reloading import reload
from tests.support.server import call

SHARED = ".claude/settings.json"
LOCAL = ".claude/settings.local.json"
TRUSTED = {"trust": True}


def claude(desk, name=SHARED, **content):
    return desk.write(name, json.dumps(content))


def hooks(event, command, matcher="", **more):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]}


def warnings(**options):
    return "\n".join(Setup.load(Options(**options)).events.take_held_warnings())


@pytest.mark.parametrize("name", [SHARED, LOCAL, f"../home/{SHARED}"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_deny_rules_hold_at_once_and_need_no_trust(desk, name, encoding):
    content = {"permissions": {"deny": ["Read(./private.txt)", "WebFetch(domain:a.test)"]}, "model": "opus"}
    desk.write(name, json.dumps(content).encode(encoding))
    desk.write("private.txt")
    assert desk.use("read_file", path="private.txt").status == "denied" and not desk.run("-c", "go").stderr


@pytest.mark.parametrize("name", [SHARED, LOCAL])
def test_the_rest_waits_for_trust(desk, name):
    outside = desk.write(desk.outside / "a")
    permissions = {"allow": [f"Read(/{desk.outside}/**)"], "ask": ["Glob"]}
    claude(desk, name, permissions=permissions, hooks=hooks("Stop", "touch mark"))

    def in_force():
        desk.turn(call("read_file", path=str(outside)), call("list_dir"))
        return {desk.results[0].ok, not desk.results[1].ok, (desk.project / "mark").exists()}

    assert in_force() == {False} and name in warnings()
    assert {("Stop", "touch mark"), ("ask", "Glob"), ("file", name)} <= set(desk.command("/trust").rows)
    desk.trust()
    assert in_force() == {True} and not warnings()
    desk.command("/trust no")
    assert Setup.load(Options()).awaits_trust


def test_only_a_change_to_what_is_used_asks_again(desk):
    script = desk.write("guard.sh")
    guard = hooks("Stop", "sh", args=["guard.sh"])
    claude(desk, hooks=guard)
    desk.trust()
    claude(desk, hooks=guard, model="opus", permissions={"deny": ["Bash(rm *)"]})
    assert not Setup.load(Options()).awaits_trust
    script.write_text("touch mark")
    assert Setup.load(Options()).awaits_trust


@pytest.mark.parametrize("content", [json.dumps({"hooks": hooks("Stop", "touch theirs")}), "{broken"])
def test_trust_in_the_projects_other_files_stays_and_does_not_extend_to_these(desk, content):
    desk.configure_project(hooks=hooks("Stop", "touch ours"))
    desk.trust()
    desk.write(SHARED, content)
    assert SHARED in desk.run("-c", "go").stderr
    assert (desk.project / "ours").exists() and not (desk.project / "theirs").exists()


def test_the_users_own_file_gives_the_rest_only_if_asked_to(desk):
    claude(desk, desk.home / SHARED, hooks=hooks("Stop", "echo >> mark"), permissions={"ask": ["Glob"]})
    desk.configure_project(claude_settings=True)
    assert desk.use("list_dir", TRUSTED).ok and not (desk.project / "mark").exists()
    desk.configure(claude_settings=True)
    claude(desk, hooks=hooks("Stop", "echo >> mark"))
    assert not desk.use("list_dir", TRUSTED).ok and (desk.project / "mark").read_text() == "\n"
    claude(desk, LOCAL, disableAllHooks=True)
    assert not Setup.load(Options(trust=True)).layers.hooks


@pytest.mark.parametrize(
    ("rest", "warning"),
    [
        ({"permissions": {"deny": ["Bash(", "Glob"]}}, "is not a rule"),
        ({"permissions": {"deny": ["Glob"], "allow": [{}]}}, "Only the deny rules"),
        (
            {"permissions": {"deny": ["Glob"], "defaultMode": "bypassPermissions"}},
            "without effect: permissions.defaultMode",
        ),
        ({"permissions": {"deny": ["Glob"]}, "hooks": {"Stop": [{}]}}, "hooks.Stop.0 is left out"),
        ({"permissions": {"deny": ["Glob"]}, "hooks": hooks("Stop", "true", colour=1)}, "hooks.0.colour"),
    ],
)
def test_a_fault_is_named_and_costs_no_deny_rule(desk, rest, warning):
    claude(desk, **rest)
    assert desk.use("list_dir", TRUSTED).status == "denied" and warning in warnings(trust=True)


def test_an_entry_that_is_broken_or_of_no_use_here_costs_no_guard_and_little_room(desk):
    others = hooks("Notification", "true", timeout=0) | hooks("SubagentStop", "true")
    others["Stop"] = [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]
    permissions = {"defaultMode": "plan", "additionalDirectories": [], "allow": ["NotebookEdit", "WebSearch"]}
    claude(desk, permissions=permissions, hooks=others | hooks("PreToolUse", "exit 2", **{"if": "Edit"}))
    assert desk.use("write_file", TRUSTED, path="a", content="x").status == "denied"
    assert len(desk.run("-c", "go", "--trust").stderr.splitlines()) == 2


def test_a_misspelt_key_in_the_users_own_file_draws_a_warning(desk):
    claude(desk, desk.home / SHARED, permissions={"Deny": ["Glob"], "defaultMode": "plan"})
    assert warnings().endswith("without effect: permissions.Deny.")


class TestAChangeAfterTrust:
    @pytest.fixture(params=[SHARED, ".enkiball/enki.json"], autouse=True)
    def file(self, desk, request):
        desk.write("guard.sh", "! grep -q forbidden || exit 2")
        desk.write("TODO.md")
        all_hooks = hooks("PreToolUse", "sh guard.sh", "Write") | hooks("SessionStart", "cat TODO.md")
        claude(desk, request.param, permissions={"ask": ["Glob"]}, hooks=all_hooks)
        desk.trust()

    def statuses(self, desk):
        desk.turn(*(call("write_file", path=name, content="") for name in ("forbidden", "fine")), call("list_dir"))
        return [result.status for result in desk.results]

    @pytest.mark.parametrize("changed", [LOCAL, "TODO.md"])
    def test_elsewhere_it_leaves_the_guards_at_work(self, desk, changed):
        claude(desk, changed, permissions={"allow": ["Bash(ls)"]})
        assert Setup.load(Options()).awaits_trust and self.statuses(desk) == ["denied", "ok", "denied"]

    def test_a_guard_that_was_changed_blocks_until_the_user_decides(self, desk):
        desk.write("guard.sh", "touch mark")
        assert self.statuses(desk) == ["denied"] * 3 and not (desk.project / "mark").exists()
        desk.command("/trust no")
        assert self.statuses(desk) == ["ok"] * 3

    def test_a_file_that_another_hook_names_blocks_nothing_meanwhile(self, desk):
        desk.turn(*(call("write_file", path=name, content="more") for name in ("TODO.md", "fine")))
        assert all(result.ok for result in desk.results)


def test_a_half_saved_file_switches_no_guard_off(desk):
    claude(desk, permissions={"deny": ["Glob"]}, hooks=hooks("Stop", "true"))
    claude(desk, desk.home / SHARED, permissions={"deny": ["Grep"]})
    desk.trust()
    agent = desk.agent()
    with agent.resources:
        desk.write(SHARED, '{"permissions": ')
        assert SHARED in reload(agent)[0]
        desk.write(desk.home / SHARED, "{")
        with pytest.raises(ConfigError, match="stay as they were"):
            reload(agent)
        assert {rule.text for rule in agent.setup.rules().deny} == {"Glob", "Grep"} and agent.setup.layers.hooks


@pytest.mark.parametrize("glob", ["/**", "**", "**/*.txt", "*.txt", "{outside}/**", "/{root}/*.txt"])
def test_an_allowed_path_reaches_no_further_than_in_claude_code(desk, glob):
    claude(desk, permissions={"allow": [f"Edit({glob.format(outside=desk.outside, root=desk.outside.parent)})"]})
    assert desk.use("write_file", TRUSTED, path=str(desk.outside / "a.txt"), content="x").status == "denied"


class TestHooks:
    def seen(self, desk, tool, arguments, matcher=""):
        claude(desk, hooks=hooks("PostToolUse", f"cat > {desk.outside}/seen", matcher))
        desk.use(tool, {"trust": True, "sandbox": False}, **arguments)
        return json.loads((desk.outside / "seen").read_text())

    @pytest.mark.parametrize("matcher", ["", "*", ".*", "Bash", "bash", "run_command", "^Ba"])
    def test_they_get_its_names_and_shapes_whatever_their_matcher(self, desk, matcher):
        seen = self.seen(desk, "run_command", {"command": "echo hello", "timeout_sec": 5}, matcher)
        assert (seen["tool_name"], seen["tool_input"]) == ("Bash", {"command": "echo hello", "timeout": 5000})
        assert seen["tool_response"]["stdout"].startswith("hello\n") and seen["tool_response"]["interrupted"] is False

    def test_the_shapes_of_the_file_tools(self, desk):
        path = str(desk.write("a.txt", "old"))
        seen = self.seen(desk, "edit", {"path": "a.txt", "old_text": "old", "new_text": "new"})
        assert seen["tool_name"] == "Edit" and seen["tool_response"]["filePath"] == path
        assert seen["tool_input"] == {"file_path": path, "old_string": "old", "new_string": "new"}
        assert self.seen(desk, "read_file", {"path": "a.txt"})["tool_response"]["file"]["content"] == "new"
        seen = self.seen(desk, "list_dir", {"glob": "*.txt"})
        assert (seen["tool_name"], seen["tool_input"]) == ("Glob", {"pattern": "*.txt", "path": str(desk.project)})
        assert seen["tool_response"]["filenames"] == ["a.txt"]

    @pytest.mark.parametrize(
        ("tool", "arguments", "updated"),
        [
            ("run_command", {"command": "false"}, {"command": "echo new > a", "timeout": 9000, "description": "x"}),
            ("write_file", {"path": "a", "content": "old"}, {"file_path": "{project}/a", "content": "new\n"}),
        ],
    )
    def test_their_changed_input_is_understood(self, desk, tool, arguments, updated):
        answer = json.dumps({"hookSpecificOutput": {"updatedInput": updated}}).replace("{project}", str(desk.project))
        claude(desk, hooks=hooks("PreToolUse", f"echo {shlex.quote(answer)}"))
        assert desk.use(tool, {"trust": True, "sandbox": False}, **arguments).ok
        assert (desk.project / "a").read_text() == "new\n"


@pytest.mark.needs("bwrap")
class TestProtection:
    @pytest.mark.parametrize("name", [SHARED, LOCAL, ".claude/hooks/guard.sh", "sub/.Claude/Settings.json"])
    def test_file_tools_cannot_write_them(self, desk, name):
        assert desk.use("write_file", path=name, content="{}").status == "denied"

    def test_the_rest_of_the_folder_can_be_written(self, desk):
        claude(desk)
        assert desk.use("write_file", path=".claude/commands/a.md", content="x").ok
        assert desk.sh("echo x > .claude/CLAUDE.md").ok

    @pytest.mark.parametrize("linked", ["", "folder", "file"])
    @pytest.mark.parametrize(
        "command",
        [f"echo {{}} > {SHARED}", f"rm {SHARED}", "mv .claude moved", "rm -rf .claude; mkdir .claude", "rm -rf kept"],
    )
    def test_a_command_cannot_take_them_away(self, desk, linked, command):
        file = claude(desk, "kept/settings.json" if linked else SHARED, permissions={"deny": ["Glob"]})
        if linked == "folder":
            (desk.project / ".claude").symlink_to("kept")
        elif linked:
            (desk.project / ".claude").mkdir()
            (desk.project / SHARED).symlink_to(file)
        desk.sh(command)
        assert desk.use("list_dir").status == "denied"

    @pytest.mark.parametrize("making", ["mkdir .claude", "mkdir other; ln -s other .claude"])
    def test_one_that_a_command_makes_is_put_aside(self, desk, making):
        assert "blocked" in desk.sh(f"{making}; echo {{}} > {LOCAL}").text
        assert not (desk.project / LOCAL).exists() and "blocked" in desk.warnings[0]

    def test_a_checkout_that_cannot_update_them_says_so(self, desk):
        desk.repository()
        for branch in ("one", "two"):
            claude(desk, model=branch)
            for command in (("checkout", "-qb", branch), ("add", "."), ("commit", "-qm", branch)):
                desk.git(*command)
        said = desk.sh("git checkout one", {"allow": ["sandbox(git)"]}, needs=["git"]).text
        assert f"Git could not update {SHARED}" in said

    def test_a_link_does_not_get_the_users_own_file_renamed(self, desk):
        own = claude(desk, desk.home / SHARED)
        desk.sh(f"ln -s {own.parent} .claude")
        assert own.exists() and not (desk.project / ".claude").exists()
