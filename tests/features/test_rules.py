import json
from pathlib import Path

import pytest

from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature
from enki_tui.core.tool import Effects, Outcome, Tool
from enki_tui.features.permissions import Access, Rules
from tests.support.server import call

WORKSPACE = Path("/srv/build/[p]roject")


def denies(rule, tool, **effects):
    return bool(Rules((), [rule], WORKSPACE).denying(Access(tool, Effects(**effects))))


@pytest.mark.parametrize(
    "command",
    [
        *("rm a", "rm", "ls && rm a", "ls | xargs rm -f", "ls\nrm a", "echo $(rm a)", "(cd b; rm a) &"),
        *("/bin/rm a", "\\rm a", "'rm'   a", "A=1 rm a > log", "sudo -u me timeout 5 rm a", "bash -lc 'ls;rm a'"),
        *("for f in *; do rm $f; done", "find . -exec rm {} +", "rm a; echo 'open"),
    ],
)
def test_any_part_of_a_command_may_be_denied(command):
    assert all(denies(rule, "run_command", command=command) for rule in ("run_command(rm *)", "Bash(rm:*)"))


@pytest.mark.parametrize("command", ["echo rm a", "rmdir a", "git rm a", "git commit -m 'rm a'"])
def test_a_mention_is_not_denied(command):
    assert not denies("run_command(rm *)", "run_command", command=command)


def test_what_else_a_deny_rule_can_name():
    assert denies("sandbox(git)", "run_command", command="ls", needs=frozenset({"git"}))
    assert not denies("sandbox(git)", "run_command", command="ls", needs=frozenset({"network"}))
    assert denies("host_command", "run_command", command="ls", on_host=True)
    assert not denies("host_command", "run_command", command="ls")
    assert denies("mcp__db", "mcp__db__query") and denies("mcp__*", "mcp__db__query")
    assert not denies("mcp__db", "mcp__dbx__query")


@pytest.mark.parametrize("tool", ["wait_for", "network_connectivity", "network_dns_resolve"])
def test_a_host_denied_to_web_request_is_denied_to_the_other_tools(tool):
    assert denies("web_request(*.example.com)", tool, hosts=("a.example.com",))
    assert denies("web_request(10.0.0.1)", tool, addresses=("10.0.0.1",))
    assert not denies("web_request(*.example.com)", tool, hosts=("example.org",))
    assert not denies("web_request", tool, hosts=("example.com",))
    assert not denies("web_request(*)", tool, reads=(WORKSPACE / "flag",))


@pytest.mark.parametrize(
    ("glob", "host", "fits"),
    [
        ("*.python.org", "Docs.python.org.", True),
        ("domain:python.org", "python.org", True),
        ("python.org", "docs.python.org", False),
        ("*.python.org", "notpython.org", False),
    ],
)
def test_a_host_fits_exactly_or_by_its_domain(glob, host, fits):
    assert Rules([f"fetch({glob})"], (), WORKSPACE).allows("fetch", Effects(hosts=(host,)), host) == fits
    assert denies(f"fetch({glob})", "fetch", hosts=(host,)) == fits


def test_a_wildcard_elsewhere_in_a_host_denies_but_does_not_allow():
    host = "python.example.com"
    assert not Rules(["fetch(python.*)"], (), WORKSPACE).allows("fetch", Effects(hosts=(host,)), host)
    assert denies("fetch(python.*)", "fetch", hosts=(host,))


@pytest.mark.parametrize("rule", ["WebFetch(domain:example.com)", "WebFetch(domain:*)", "WebFetch"])
def test_web_fetch_is_web_request(rule):
    effects = Effects(hosts=("example.com",))
    assert Rules([rule], (), WORKSPACE).allows("web_request", effects, "example.com")
    assert denies(rule, "web_request", hosts=("example.com",))


def test_a_pattern_for_a_tool_without_paths_fits_its_arguments(desk):
    options = {"deny": ["Skill(review)"]}
    assert desk.use("skill", options, name="review").status == "denied"
    assert desk.use("skill", options, name="write-skill").status == "ok"
    for role in ({}, {"role": "Worker"}):
        assert desk.use("agent", {"deny": ["agent(worker)"]}, prompt="count", **role).status == "denied"


def test_the_tools_that_write_skills_meet_the_rules_for_writing(desk):
    desk.write(".enkiball/skills/dep/SKILL.md", "---\nname: dep\ndescription: Deploys.\n---\nGo.")
    options = {"toolsets": ["skill-admin"], "deny": ["write_file(*.sh)"], "allow": ["skill_update"]}
    statuses = [
        desk.use("skill_update", options, name="dep", resource=name, content="x").status for name in ("a.sh", "a")
    ]
    assert statuses == ["denied", "ok"]


@pytest.mark.parametrize(
    ("glob", "path", "fits"),
    [
        ("*.env", "a/prod.ENV", True),
        (".env", "a/.env", True),
        ("./.env", ".env", True),
        (".env", ".env.example", False),
        ("secrets", "secrets/a/b", True),
        ("secrets/", "secrets/a", True),
        ("./secrets/**", "secrets/a/b", True),
        ("**/*.pem", "key.pem", True),
        ("/secrets/**", "secrets/a", True),
        ("//etc/ssl/**", "/etc/ssl/a", True),
        ("/srv/*/*.pem", "key.pem", True),
        ("/*.pem", "key.pem", True),
        ("../other/*", "/srv/build/other/a", True),
        ("app/[id]/key.ts", "app/[id]/key.ts", True),
        ("r\u00e9sum\u00e9 1.txt", "re\u0301sume\u0301\u202f1.txt", True),
        ("build", "a.py", False),
        (".*", ".", False),
    ],
)
def test_how_a_denied_path_may_be_written(glob, path, fits):
    assert denies(f"Read({glob})", "read_file", reads=(WORKSPACE / path,)) == fits


def test_an_allowed_path_is_anchored():
    rules = Rules(["write_file(../out/*)"], (), WORKSPACE)
    paths = map(Path, ("/srv/build/out/a", "/srv/build/out", "/srv/build/outer/a", "/srv/build/x/out/a"))
    assert [rules.allows("edit", Effects(writes=(path,)), path) for path in paths] == [True, True, False, False]


@pytest.mark.parametrize(
    "text", ["", "run command", "run_command(", "run_command()", "sandbox(netwrok)", "edit(\0)", "Bash(a), Read(b)"]
)
def test_a_malformed_rule_is_an_error(text):
    with pytest.raises(ConfigError):
        Rules((), [text], WORKSPACE)


def test_a_rule_for_no_tool_draws_a_warning(desk):
    assert "'red_file(*.env)' names no tool" in desk.run("-c", "go", "--deny", "red_file(*.env)").stderr


@pytest.mark.parametrize("ripgrep", [True, False])
def test_a_file_denied_to_read_file_is_denied_to_the_other_file_tools(desk, monkeypatch, ripgrep):
    if not ripgrep:
        monkeypatch.setenv("PATH", "")
    desk.write("a/prod.env", "token=hidden")
    desk.write("notes.txt", "token=shown")
    (desk.project / "link").symlink_to("a/prod.env")
    options = {"deny": ["read_file(*.env)"]}
    assert desk.use("grep", options, pattern="token").text == "notes.txt:1:token=shown"
    assert "hidden" not in desk.use("grep", options, pattern="token", glob="*.env", context=2).text
    for path in ("a/prod.env", "link"):
        assert desk.use("read_file", options, path=path).status == "denied"
        assert desk.use("grep", options, pattern="token", path=path).status == "denied"
        assert desk.use("edit", options, path=path, old_text="token", new_text="x").status == "denied"


def test_a_denied_link_covers_what_it_leads_to(desk):
    desk.write("vault/key", "token=hidden")
    (desk.project / "secrets").symlink_to("vault")
    options = {"deny": ["read_file(secrets/*)"]}
    assert {desk.use("read_file", options, path=path).status for path in ("secrets/key", "vault/key")} == {"denied"}
    assert "hidden" not in desk.use("grep", options, pattern="token").text


def test_deny_beats_allow_and_nobody_is_asked(desk):
    file = desk.write(desk.outside / "a.txt")
    desk.configure(permissions={"allow": ["read_file"]})
    assert desk.use("read_file", path=str(file)).status == "ok"
    result = desk.use("read_file", {"deny": ["Read(*.txt)"], "answers": [], "privileged": True}, path=str(file))
    assert result.status == "denied" and "Read(*.txt)" in result.text


@pytest.mark.needs("bwrap")
def test_allow_lifts_no_refusal(desk):
    allow = {"allow": ["*", "host_command(*)", "sandbox(*)"]}
    assert desk.use("write_file", allow, path=".git/config", content="x").status == "denied"
    assert desk.use("read_file", allow, path=str(desk.config)).status == "denied"
    assert desk.use("write_file", allow | {"mode": "plan"}, path="a", content="x").status == "denied"
    assert desk.sh("true", allow | {"risk": "strict"}, privilleged=True).status == "denied"


@pytest.mark.needs("bwrap")
class TestCommands:
    def test_only_host_command_answers_for_the_host(self, desk):
        others = {"allow": ["*", "run_command", "run_command(echo *)", "sandbox(*)"]}
        assert desk.sh("echo a", others, privilleged=True).status == "denied"
        options = {"allow": ["host_command(echo *)", "host_command(wc -l)"]}
        assert desk.sh("echo a | wc -l", options, privilleged=True).status == "ok"
        for command in ("echo a; touch mark", "echo $(touch mark)", "echo a > mark"):
            assert desk.sh(command, options, privilleged=True).status == "denied"
        assert not (desk.project / "mark").exists()

    @pytest.mark.parametrize("rule", ["run_command(echo *)", "Bash"])
    def test_a_commands_rule_answers_its_needs_if_it_is_plain(self, desk, rule):
        assert desk.sh("echo a", {"allow": [rule]}, needs=["git"]).status == "ok"
        assert desk.sh("echo $(id)", {"allow": [rule]}, needs=["git"]).status == "denied"

    @pytest.mark.parametrize("on_host", [False, True])
    def test_no_rule_takes_a_command_to_another_folder(self, desk, on_host):
        options = {"allow": ["Bash", "host_command(*)"]}
        assert desk.sh("touch mark", options, cwd=str(desk.outside), privilleged=on_host).status == "denied"

    def test_what_can_be_saved(self, desk):
        desk.sh("true", {"answers": ["deny"]}, needs=["git", "network"])
        desk.sh("true", {"answers": ["deny"] * 2}, privilleged=True)
        desk.sh("true", {"answers": ["deny"] * 3}, cwd=str(desk.outside))
        desk.use("list_dir", {"answers": ["deny"] * 4}, path="~")
        assert [question.rules for question in desk.questions] == [("sandbox(git)", "sandbox(network)"), (), (), ()]


def test_a_saved_answer_holds_in_the_next_run_and_changes_nothing_else(desk):
    desk.configure(provider={"api_key": "${KEY:-k}"}, permissions={"deny": ["Bash(rm *)"]}, mine=1)
    desk.configure_project(permissions={"allow": ["sandbox(git)"]})
    before = json.loads(desk.config.read_text())
    path = desk.outside / "[a]/b.txt"
    path.parent.mkdir()
    assert desk.use("write_file", {"answers": ["save"], "trust": True}, path=str(path), content="x").status == "ok"
    before["permissions"]["allow"] = list(desk.questions[0].rules)
    assert json.loads(desk.config.read_text()) == before
    assert desk.use("edit", path=str(path), old_text="x", new_text="y").status == "ok"
    assert desk.use("grep", pattern="y", path=str(path.parent)).status == "ok"
    assert desk.use("write_file", path=str(desk.outside / "a/b.txt"), content="x").status == "denied"


def test_a_rule_that_cannot_be_saved_still_lets_the_call_run(desk):
    reading = call("read_file", path=str(desk.write(desk.outside / "a.txt")))
    desk.turn(reading, answers=["save"], prepare=lambda _: desk.config.write_text("{broken"))
    assert desk.results[0].status == "ok" and desk.config.read_text() == "{broken"
    assert "The rule is not saved" in desk.warnings[0]


class Copy(Tool):
    """As a program might write it: its paths are neither resolved nor always absolute."""

    name = "copy"
    spec = ToolSpec("copy", "Copy a file.", {"type": "object", "properties": {}})

    def __init__(self, base, level):
        self.base = base
        self.level = level

    def parse(self, arguments):
        return self.base / arguments["source"], self.base / arguments["target"]

    def effects(self, args):
        return Effects(self.level, reads=args[:1], writes=args[1:])

    async def run(self, args, context):
        args[1].write_bytes(args[0].read_bytes())
        return Outcome("Copied.")


class TestAFeaturesTool:
    @pytest.fixture(params=["absolute", "relative"])
    def copy(self, desk, request):
        def copy(source, target, level="workspace", **options):
            feature = Feature()
            feature.tools = lambda: [Copy(desk.project if request.param == "absolute" else Path(), level)]
            return desk.use("copy", {"features": [feature], **options}, source=source, target=target).status

        desk.write("a.txt")
        desk.write("sub/prod.env")
        (desk.project / "link").symlink_to(desk.outside)
        return copy

    def test_it_meets_the_rules_for_what_it_reads_and_writes(self, copy):
        assert copy("a.txt", "b.lock", deny=["write_file(*.lock)"]) == "denied"
        assert copy("a.txt", "sub/../b.lock", deny=["Edit(./b.lock)"]) == "denied"
        assert copy("sub/prod.env", "b.txt", deny=["read_file(*.env)"]) == "denied"
        assert copy("a.txt", "b.env", deny=["read_file(*.env)", "write_file(a.txt)"]) == "ok"

    @pytest.mark.parametrize("target", ["../outside/b", "link/b", "sub/../../outside/b", "sub/../.enkiball"])
    def test_its_paths_are_resolved(self, desk, copy, target):
        assert copy("a.txt", target) == "denied" and not (desk.project / target).exists()

    def test_it_cannot_read_the_keys_by_a_detour(self, copy):
        assert copy("../home/.config/enkiball/enki.json", "b", allow=["read_file(*)"]) == "denied"

    def test_an_allowed_path_answers_for_the_path_and_no_more(self, desk, copy):
        assert copy("a.txt", "../outside/b", allow=[f"read_file({desk.outside}/*)"]) == "denied"
        assert copy("a.txt", "../outside/b", allow=[f"write_file({desk.outside}/*)"]) == "ok"
        assert copy("a.txt", "b", "L1", allow=["write_file(*)", "read_file(*)"]) == "denied"


class TestAsk:
    def test_it_asks_each_time_whatever_allows_the_call(self, desk):
        yes = """echo '{"hookSpecificOutput": {"permissionDecision": "allow"}}'"""
        desk.configure(permissions={"ask": ["Edit(*.sql)"], "allow": ["*"]}, hooks={"PreToolUse": [{"command": yes}]})
        writes = [call("write_file", path=name, content="x") for name in ("a.sql", "b.txt", "c.sql")]
        desk.turn(*writes, answers=["always", "deny"])
        assert [result.status for result in desk.results] == ["ok", "ok", "denied"]
        assert [(question.reasons, question.always) for question in desk.questions] == [
            (("The rule Edit(*.sql) asks for approval.",), None)
        ] * 2

    def test_with_nobody_to_ask_it_refuses_and_deny_comes_first(self, desk):
        desk.configure(permissions={"ask": ["Bash(git push*)"]})
        assert "Nobody is here" in desk.sh("true && git push", {"sandbox": False}).text
        assert "denies" in desk.sh("git push", {"deny": ["Bash(git *)"], "answers": []}).text

    def test_a_search_does_not_get_round_it(self, desk):
        desk.configure(permissions={"ask": ["Read(*.env)"]})
        desk.write("prod.env", "token=hidden")
        assert "hidden" not in desk.use("grep", {"answers": []}, pattern="token").text
        assert "hidden" in desk.use("grep", {"answers": ["once"]}, pattern="token", path="prod.env").text
