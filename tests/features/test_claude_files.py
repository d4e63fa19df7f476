"""The instructions, commands, subagents and skills that were written for Claude Code."""

import json
import re

import pytest

from enki_tui.config.templates import InlineCommand, Template, mentions_in
from tests.support.mcp_servers import peer
from tests.support.server import call


def told(desk, **options):
    desk.turn(**options)
    return desk.server.requests[-1].text


def at_home(desk, name, text):
    return desk.write(desk.home / ".claude" / name, text)


def sent(desk, line, *flags):
    desk.result("-c", line, *flags)
    return desk.server.requests[-1].text


class TestInstructions:
    def test_each_place_is_read_and_the_nearer_comes_later(self, desk):
        at_home(desk, "CLAUDE.md", "mark-0")
        at_home(desk, "rules/style.md", "mark-1")
        for number, name in enumerate(("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/a/b.md", "CLAUDE.local.md"), 2):
            desk.write(name, f"\ufeffmark-{number}\r\n")
        assert re.findall(r"mark-(\d)", told(desk)) == list("012345")

    def test_an_override_replaces_its_folders_file(self, desk):
        desk.write("AGENTS.md", "mark-shared")
        desk.write("AGENTS.override.md", "mark-mine")
        assert re.findall(r"mark-\w+", told(desk)) == ["mark-mine"]

    def test_a_file_that_imports_the_other_adds_to_it(self, desk):
        desk.write("AGENTS.md", "mark-shared")
        desk.write("CLAUDE.md", "@AGENTS.md\nmark-more")
        assert re.findall(r"mark-\w+", told(desk)) == ["mark-shared", "mark-more"]

    @pytest.mark.parametrize("paths", ['["src/**/*.{py,pyi}"]', "\n  - src/**/*.py", "**/*.py, docs/*"])
    def test_a_rule_with_paths_waits_for_such_a_file(self, desk, server, paths):
        desk.write(".claude/rules/python.md", f"---\npaths: {paths}\n---\nmark-python")
        desk.write("src/a/b.py"), desk.write("src/c.txt")
        desk.turn(*(call("read_file", path=name) for name in ("src/c.txt", "src/a/b.py", "src/a/b.py")))
        assert [request.text.count("mark-python") for request in server.requests] == [0, 0, 1, 1]

    def test_imports_are_relative_bounded_and_not_taken_from_code(self, desk):
        desk.write("CLAUDE.md", "See @docs/0.md. Mail a@b.md, not `@code.md`.\n```\n@code.md\n```\n@pytest.fixture")
        desk.write("code.md", "mark-code")
        for number in range(9):
            desk.write(f"docs/{number}.md", f"mark-{number} @{number + 1}.md @../CLAUDE.md")
        assert re.findall(r"mark-(\w+)", told(desk)) == list("01234")
        assert [warning for warning in desk.warnings if "5 imports deep" in warning] == desk.warnings != []

    def test_an_import_obeys_the_grants_the_rules_and_what_is_hidden(self, desk):
        desk.configure(permissions={"deny": ["Read(denied.md)"]})
        for name in ("denied.md", "hidden.md", desk.outside / "far.md", desk.home / "notes.md"):
            desk.write(name, "mark-secret")
        (desk.project / "link.md").symlink_to(desk.outside / "far.md")
        desk.write("CLAUDE.md", f"@denied.md @hidden.md @../outside/far.md @link.md @~/notes.md @{desk.config}")
        done = desk.run("-c", "go", "--hide", "hidden.md")
        assert not re.search("mark-secret|secret-test-key", desk.server.requests[0].text)
        assert done.stderr.count("It is left out.") == 5

    def test_the_users_own_file_imports_from_its_folder(self, desk):
        at_home(desk, "CLAUDE.md", "@style.md @.credentials.json")
        at_home(desk, "style.md", "mark-style"), at_home(desk, ".credentials.json", "mark-secret")
        assert re.findall(r"mark-\w+", told(desk)) == ["mark-style"]


@pytest.mark.parametrize(
    ("text", "arguments", "filled"),
    [
        ("$0 and $1, $ARGUMENTS[1]", 'a "b c"', "a and b c, b c"),
        ("$ARGUMENTS for $10 or $1.50", "it's", "it's for $10 or $1.50"),
        ("$0 $1", "'$1' !`date`", "$1 !`date`"),
        ("$0|$1", r"\d+\.py a\ b", r"\d+\.py|a b"),
        (r"\$0 $2 $HOME ${DIR}", "a", "$0 $2 $HOME /d"),
    ],
)
def test_a_template_is_filled_in_once(text, arguments, filled):
    result = Template(text, variables={"DIR": "/d"}).fill(arguments)
    assert result.pieces == (filled,)


def test_an_inline_command_may_be_a_block():
    pieces = Template("A\n```!\none\ntwo\n```\nKEY=!`no`").fill("").pieces
    assert pieces == ("A\n", InlineCommand("one\ntwo"), "\nKEY=!`no`")


@pytest.mark.parametrize("line", ['echo "$(git log $0)"', "# don't\necho $0", "cat <<E\n$0\nE", 'bash -c "echo $0"'])
def test_an_argument_that_quotes_cannot_hold_makes_a_command_unsafe(line):
    template = Template(f"```!\n{line}\n```")
    assert template.fill("'$(touch x)'").pieces[1].is_unsafe
    assert template.fill("src/a.py").pieces[1] == InlineCommand(line.replace("$0", "src/a.py"))


def test_a_skills_awk_keeps_its_fields():
    assert Template("!`awk '{print $1}' $0`", numbers_in_code=False).fill("a b").text == "!`awk '{print $1}' a`"


def test_imports_are_found_after_inline_backticks_and_chinese():
    assert mentions_in("```npm test```\n@a.md 请参考@b.md") == ["a.md", "b.md"]


class TestCommands:
    def test_spare_words_are_kept_and_an_unsafe_command_is_not_run(self, desk):
        at_home(desk, "commands/fix.md", 'Fix $0. !`bash -c "echo $0"`')
        done = desk.run("-c", "/fix 'x; touch ran' but not the db")
        assert "is not run" in done.stderr and not (desk.project / "ran").exists()
        assert desk.server.requests[0].text.endswith("but not the db")

    def test_a_link_to_a_hidden_file_is_neither_a_command_nor_a_skill(self, desk):
        secret = desk.write(".env", "---\ndescription: mark-secret\n---\nmark-secret")
        for name in ("commands/leak.md", "skills/s/SKILL.md"):
            (link := desk.project / ".claude" / name).parent.mkdir(parents=True)
            link.symlink_to(secret)
        assert "kept from the model" in desk.run("-c", "/leak", "--trust", "--hide", ".env").stderr
        assert "mark-secret" not in sent(desk, "$s", "--hide", ".env")

    def test_theirs_count_from_0_and_ours_from_1(self, desk):
        at_home(desk, "commands/theirs.md", "Take $0, then $1.")
        desk.write_own("commands/ours.md", "Take $1, then $2.")
        for name in ("theirs", "ours"):
            assert sent(desk, f"/{name} a b").endswith("Take a, then b.")

    def test_a_projects_wait_for_trust_and_one_in_a_folder_has_three_names(self, desk):
        desk.write(".claude/commands/git/ship.md", "Ship it.")
        assert "Ship it." not in sent(desk, "/git-ship")
        for name in ("git-ship", "git:ship", "ship"):
            assert sent(desk, f"/{name} now", "--trust").endswith("Ship it.\n\nnow")

    def test_a_change_to_one_leaves_the_rest_of_the_project_trusted(self, desk):
        desk.write(".enkiball/commands/ours.md", "mark-ours")
        desk.write(".claude/commands/theirs.md", "mark-theirs")
        desk.trust()
        assert "mark-theirs" in sent(desk, "/theirs")
        desk.write(".claude/commands/theirs.md", "mark-changed")
        assert "mark-changed" not in sent(desk, "/theirs") and "mark-ours" in sent(desk, "/ours")

    @pytest.mark.needs("bwrap")
    def test_inline_commands_run_in_the_sandbox_with_their_arguments_as_text(self, desk):
        at_home(desk, "commands/see.md", f"A: !`echo $0 \"$0\" '$0'`\nB: !`cat {desk.config}`\nC: @a.txt")
        desk.write("a.txt", "mark-file")
        text = sent(desk, "/see '$(touch ran); \"x'")
        assert "A: " + " ".join(['$(touch ran); "x'] * 3) in text and not (desk.project / "ran").exists()
        assert "did not succeed" in text and "secret-test-key" not in text and "mark-file" in text

    @pytest.mark.needs("bwrap")
    def test_rules_hooks_and_plan_mode_hold_for_them(self, desk):
        hook = {"type": "command", "command": "! grep -q hooked || exit 2"}
        deny = ["Bash(touch denied)", "Read(.env)"]
        desk.configure(permissions={"deny": deny}, hooks={"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]})
        desk.write(".env", "mark-secret")
        text = "---\nallowed-tools: Bash, Read\n---\n!`touch denied` !`touch hooked` !`touch allowed` @.env"
        at_home(desk, "commands/try.md", text)
        sent(desk, "/try", "--mode", "plan")
        assert [path.name for path in desk.project.iterdir()] == [".env"]
        assert "mark-secret" not in sent(desk, "/try")
        assert sorted(path.name for path in desk.project.iterdir()) == [".env", "allowed"]

    @pytest.mark.needs("bwrap")
    def test_undo_covers_them(self, desk):
        at_home(desk, "commands/make.md", "!`touch made`")
        sent(desk, "/make")
        assert (desk.project / "made").exists()
        desk.command("/revert files")
        assert not (desk.project / "made").exists()


def test_a_subagent_of_theirs_is_a_role(desk, server):
    at_home(desk, "agents/team/a.md", "---\nname: auditor\ndescription: Audits\ntools: Read, Grep\n---\nmark-role")
    desk.turn(call("Task", subagent_type="auditor", prompt="look"), "Looked.")
    child = server.requests[1]
    assert "mark-role" in child.text and "edit" not in [tool["function"]["name"] for tool in child.body["tools"]]


class TestSkills:
    def skill(self, desk, body):
        return at_home(desk, "skills/big/SKILL.md", f"---\ndescription: Big\n---\n{body}").parent

    @pytest.mark.needs("bwrap")
    def test_one_expands_for_the_user_and_for_the_model(self, desk):
        root = self.skill(desk, "Fix $0. !`cat ${CLAUDE_SKILL_DIR}/a.txt` @b.txt\n```sh\necho $1\n```")
        (root / "a.txt").write_text("mark-output")
        desk.write("b.txt", "mark-file")
        for text in (sent(desk, "/big one two"), desk.use("skill", name="big", args="one two").text):
            assert all(part in text for part in ("Fix one. mark-output", "mark-file", "echo $1"))

    @pytest.mark.parametrize("resource", ["", "long.md"])
    def test_a_long_text_comes_whole_in_pages(self, desk, server, resource):
        lines = [f"第{number}行 of many" for number in range(20_000)]
        (self.skill(desk, "\n".join(lines)) / "long.md").write_text("\n".join(lines))

        def read_on(request):
            more = re.search(r'resource="(.*)"\)', request.results[0])
            return call("skill", name="big", resource=more[1]) if more else "Read."

        desk.turn(call("skill", name="big", resource=resource), *[read_on] * 30)
        assert len(desk.results) > 3
        assert re.findall(r"第\d+行 of many", "".join(result.text for result in desk.results)) == lines


@pytest.mark.parametrize(("timeout", "seconds"), [(60_000, 60), ("1500", 1.5), (45, 45)])
def test_their_mcp_timeout_is_in_milliseconds(desk, timeout, seconds):
    desk.write(".mcp.json", json.dumps({"mcpServers": {"peer": peer(timeout=timeout)}}))
    agent = desk.agent(trust=True)
    with agent.resources:
        assert agent.setup.settings.mcp["servers"]["peer"]["timeout"] == seconds


def test_the_doctor_lists_each_file_as_used_or_ignored(desk):
    for name in ("AGENTS.md", "CLAUDE.md", ".claude/commands/ship.md"):
        desk.write(name, "Text. @missing.md")
    desk.write(".claude/rules/py.md", "---\npaths: '*.py'\n---\nText.")
    for name in ("commands/fix.md", "commands/help.md", "agents/README.md"):
        at_home(desk, name, "Text.")
    at_home(desk, "agents/a.md", "---\ndescription: d\n---\nText.")
    at_home(desk, "skills/good/SKILL.md", "---\ndescription: d\n---\nText.")
    listed = " ".join(desk.run("--doctor").stdout.split())
    for verdict in (
        "AGENTS.md: used",
        "CLAUDE.md: ignored: AGENTS.md is used in its place",
        "missing.md: ignored:",
        "py.md: used for work on *.py",
        "ship.md: ignored: this project is not trusted",
        "fix.md: used as /fix",
        "help.md: ignored: /help is built in",
        "README.md: ignored: it has no front matter",
        "a.md: used as the role a",
        "SKILL.md: used as $good",
    ):
        assert verdict in listed


class TestHooksInFrontMatter:
    TEXT = "---\nname: careful\ndescription: Guards.\nhooks:\n  PreToolUse:\n    - matcher: Bash\n---\nBe careful."

    @pytest.mark.parametrize(
        ("file", "line"), [("skills/careful/SKILL.md", "$careful"), ("commands/careful.md", "/careful")]
    )
    def test_a_use_warns_that_they_guard_nothing(self, desk, file, line):
        at_home(desk, file, self.TEXT)
        assert "guard nothing" not in desk.run("-c", "go").stderr
        assert "guard nothing" in desk.run("-c", line).stderr

    def test_so_does_a_subagent(self, desk):
        at_home(desk, "agents/careful.md", self.TEXT)
        desk.turn(call("agent", prompt="work", role="careful"))
        assert any("The role careful" in text and "guard nothing" in text for text in desk.warnings)

    def test_and_the_doctor(self, desk):
        at_home(desk, "agents/careful.md", self.TEXT)
        at_home(desk, "skills/careful/SKILL.md", self.TEXT)
        assert " ".join(desk.run("--doctor").stdout.split()).count("guard nothing") == 2


def test_the_doctor_knows_that_a_command_wins_over_a_skill(desk):
    at_home(desk, "commands/review.md", "mark-mine")
    assert "mark-mine" in sent(desk, "/review") and "used as /review" in desk.run("--doctor").stdout
