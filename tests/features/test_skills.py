import asyncio
import json
import os

import pytest

from enki_tui import Skill, SkillRegistry
from enki_tui.commands.builtin import builtin_commands
from enki_tui.commands.completion import Completer
from enki_tui.core.views import Send
from tests.support.server import Say, call

ADMIN = {"toolsets": ["skill-admin"]}


def text_of(name, body="Bisect first.", keys=""):
    return f"---\nname: {name}\ndescription: About {name}\n{keys}\n---\n{body}\n"


def put(folder, name, body="Bisect first.", keys=""):
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / "SKILL.md").write_text(text_of(name, body, keys))
    return folder / name


@pytest.fixture
def shelf(desk):
    return desk.config.parent / "skills"


def rows(desk, line="/skills"):
    return desk.command(line).rows


def last(desk):
    return desk.server.requests[-1]


class TestFinding:
    def test_each_place_hides_the_next(self, desk, shelf):
        places = [
            desk.outside,
            *(desk.project / name / "skills" for name in (".enkiball", ".agents", ".claude")),
            shelf,
            *(desk.home / name / "skills" for name in (".enkiball", ".agents", ".claude")),
        ]
        desk.configure(skill_dirs=[str(desk.outside)])
        roots = [put(place, "review", f"From {place}.") for place in places]
        assert sum(key == "hidden" for key, _ in rows(desk)) == len(places) - 1
        for root in roots:
            assert f"From {root.parent}." in desk.use("skill", name="review").text
            (root / "SKILL.md").unlink()
        assert "git diff HEAD" in desk.use("skill", name="review").text

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_file_from_windows_reads_the_same(self, shelf, encoding):
        root = put(shelf, "fix", "One\n二", "tags: [a, b]")
        clean = SkillRegistry([shelf]).skills
        (root / "SKILL.md").write_text((root / "SKILL.md").read_text(), encoding, newline="\r\n")
        assert SkillRegistry([shelf]).skills == clean and clean[0].body == "One\n二"

    def test_nested_folders_lone_files_and_other_spellings_are_found(self, shelf):
        put(shelf / "science/bio", "query_pubchem")
        (shelf / "lone.md").write_text("---\ndescription: Alone\n---\nx")
        (shelf / "README.md").write_text("# My skills")
        (shelf / "unnamed").mkdir()
        (shelf / "unnamed/skill.md").write_text("---\nDescription: d\n---\n")
        (shelf / "loop").symlink_to(shelf)
        registry = SkillRegistry([shelf])
        assert [skill.name for skill in registry.skills] == ["lone", "query_pubchem", "unnamed"]
        assert not registry.diagnostics and registry["Query-PubChem"].name == "query_pubchem"
        with pytest.raises(ValueError, match="outside"):
            registry.load("lone", "README.md")

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b"no front matter", "must start with front matter"),
            (b"---\nname: a\n---\nx", "no description"),
            (b"---\nname: ../a\ndescription: d\n---\n", "the name '../a'"),
            (b"---\ndescription: caf\xe9\0\1\n---\n", "line 2: this is not UTF-8"),
            (b"---\ndescription: d\nenforce-tools: maybe\n---\n", "true or false"),
            (b"---\ndescription: d\n---\n" + b"x" * 4_000_000, "larger than 4,000,000 bytes"),
        ],
        ids=range(6),
    )
    def test_a_broken_skill_costs_only_itself_and_names_its_cause(self, desk, shelf, content, cause):
        (put(shelf, "bad") / "SKILL.md").write_bytes(content)
        put(shelf, "good")
        agent = desk.library()
        assert [skill.name for skill in agent.skills] == ["good"]
        assert cause in agent.skill_diagnostics[0] and "bad/SKILL.md" in agent.skill_diagnostics[0]

    def test_a_projects_skill_must_lie_in_the_workspace(self, desk):
        (folder := desk.project / ".claude/skills").mkdir(parents=True)
        (folder / "linked").symlink_to(put(desk.outside, "linked"))
        (folder / "file").mkdir()
        (folder / "file/SKILL.md").symlink_to(put(desk.outside, "file") / "SKILL.md")
        (folder / "inside").symlink_to(put(desk.project / "docs", "inside"))
        listed = rows(desk)
        assert [key for key, _ in listed] == ["$inside", "$review", "$write-skill", "fault", "fault"]
        assert desk.use("read_file", path=str(desk.outside / "linked/SKILL.md")).status == "denied"

    def test_enabled_skills_narrows_them_and_none_leaves_no_tool(self, desk, shelf):
        put(shelf, "one"), put(shelf, "two")
        desk.configure(enabled_skills=["One"])
        assert "The skills are: one." in desk.use("skill", name="two").text and "About two" not in last(desk).text
        assert ("$two", "About two (user, not enabled)") in rows(desk)
        desk.configure(enabled_skills=[])
        desk.turn()
        assert b"skill" not in json.dumps(last(desk).body["tools"]).encode()

    def test_metadata_is_kept_and_shown(self, desk, shelf):
        put(shelf, "fix", keys="version: 1.10\ntags:\n  - a\n  - b\ntrust-level: workspace\nmetadata:\n  team: [x]")
        shown = dict(rows(desk, "/skills fix"))
        assert [shown[key] for key in ("version", "tags", "trust-level", "team")] == [
            *("1.10", "a, b", "workspace", '["x"]')
        ]

    def test_a_change_is_taken_up_and_a_broken_edit_keeps_the_old(self, desk, shelf):
        root = put(shelf, "fix")
        agent = desk.agent()
        with agent.resources:
            skills = agent.features.skills
            assert not skills.refresh()
            put(shelf, "fix", "Think first, and long.")
            assert skills.refresh() == ["Reloaded the skills: fix."]
            (root / "SKILL.md").write_text("oops")
            assert "The skill stays as it was" in skills.refresh()[0] and not skills.refresh()
            assert skills.shelves.registry.load("fix") == "Think first, and long."


class TestUsing:
    def test_the_body_is_sent_only_once_it_is_loaded(self, desk, shelf):
        (put(shelf, "fix") / "notes.md").write_text("Deep detail.")
        result = desk.use("skill", name="fix")
        first = desk.server.requests[0].text
        assert "- fix: About fix" in first and "Bisect" not in first
        assert "Bisect first." in result.text and "notes.md" in result.text and "Deep" not in result.text
        assert desk.use("skill", name="fix", resource="notes.md").text == "Deep detail."

    @pytest.mark.parametrize("resource", ["../../enki.json", "link", "{config}", "big", "pipe", "binary", ".", "a\0"])
    def test_a_resource_stays_in_its_folder_and_its_limit(self, desk, shelf, resource):
        root = put(shelf, "fix")
        (root / "link").symlink_to(desk.config)
        (root / "big").write_text("x" * 4_000_001)
        (root / "binary").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
        os.mkfifo(root / "pipe")
        result = desk.use("skill", name="fix", resource=resource.format(config=desk.config))
        assert result.status == "failed" and "secret-test-key" not in result.text and len(result.text) < 400

    def test_a_file_denied_to_read_file_is_no_resource(self, desk):
        (put(desk.project / ".agents/skills", "fix") / "a.env").write_text("hush")
        assert "may not be read" in desk.use("skill", {"deny": ["read_file(*.env)"]}, name="fix", resource="a.env").text

    @pytest.mark.parametrize(
        ("prompt", "is_brought_in"),
        [
            ("Use $fix.", True),
            ("用$fix看看", True),
            ("the Flaky\ntest again", True),
            ("这个测试失败了", True),
            ("$fix-more a$fix $FIX fix", False),
            ("flaky tests", False),
        ],
    )
    def test_its_name_or_a_trigger_brings_it_in(self, desk, shelf, prompt, is_brought_in):
        put(shelf, "fix", keys="triggers: [flaky test, 测试失败]")
        desk.turn(prompt=prompt)
        assert ("Bisect first." in last(desk).text) == is_brought_in and last(desk).text.endswith(prompt)

    def test_it_is_sent_again_only_after_a_change_or_a_compaction(self, desk, shelf):
        put(shelf, "fix")
        desk.turn(prompt="$fix")
        desk.go_on(prompt="$fix again")
        assert last(desk).text.count("Bisect first.") == 1
        put(shelf, "fix", "Think first.")
        desk.go_on(prompt="$fix anew")
        assert "Think first." in last(desk).text
        desk.command("/compact")
        desk.go_on(prompt="go on")
        assert "if you still follow it: fix" in last(desk).text and "Think first." not in last(desk).text
        desk.go_on(prompt="$fix")
        assert "Think first." in last(desk).text

    def test_a_new_skill_leaves_the_cached_prefix_alone(self, desk, shelf):
        desk.turn()
        before = last(desk).body
        put(shelf, "fix")
        desk.go_on()
        assert last(desk).messages[: len(before["messages"])] == before["messages"] and "About fix" in last(desk).text
        assert last(desk).body["tools"] == before["tools"]

    def test_a_great_many_take_a_bounded_share_of_the_window(self, desk, shelf):
        desk.configure(model={"context_window": 16_000})
        for number in range(60):
            put(shelf, f"skill-{number}", keys=" long" * 200)
        desk.turn()
        assert len(last(desk).text) < 6_000 and "- skill-59: About" in last(desk).text

    def test_one_that_is_for_the_user_alone_is_not_offered(self, desk, shelf):
        put(shelf, "deploy", keys="disable-model-invocation: true")
        assert "Only the user" in desk.use("skill", name="deploy").text and "About deploy" not in last(desk).text
        assert desk.command("/deploy now") == Send("$deploy now")
        desk.turn(prompt="$deploy now")
        assert "Bisect first." in last(desk).text

    def test_allowed_tools_grants_nothing_and_narrows_nothing(self, desk, shelf):
        put(shelf, "fix", keys="allowed-tools: Write")
        outside = call("write_file", path=str(desk.outside / "a"), content="x")
        desk.turn(outside, call("list_dir"), prompt="$fix")
        assert [result.status for result in desk.results] == ["denied", "ok"]

    def test_enforced_tools_narrow_that_turn_alone(self, desk, shelf):
        put(shelf, "fix", keys="allowed-tools: read, Bash(echo:*), ???\nenforce-tools: true")
        desk.write("a")
        agent = desk.library(sandbox=False)
        write = call("write_file", path="b", content="x")
        commands = (call("run_command", command=command) for command in ("echo hi", "echo hi; touch b"))
        desk.server.script(call("skill", name="fix"), call("read_file", path="a"), write, *commands)
        agent.chat("go")
        results = [message["content"] for message in last(desk).messages if message["role"] == "tool"]
        refused = ["allows only: read, Bash(echo:*)" in text and "Refused" in text for text in results]
        assert refused == [False, False, True, False, True] and not (desk.project / "b").exists()
        desk.server.script(write)
        agent.chat("now")
        assert (desk.project / "b").exists()

    @pytest.mark.parametrize(("preference", "used"), [("Fast", "quick"), ("reasoning", "m"), ("test/quick", "m")])
    def test_it_may_prefer_a_role_for_its_turn(self, desk, shelf, preference, used):
        desk.configure(provider={"models": {"m": {}, "quick": {}}}, roles={"fast": "test/quick"})
        put(shelf, "fix", keys=f"model_preference: {preference}")
        agent = desk.library()
        agent.chat("$fix")
        agent.chat("thanks")
        assert [request.body["model"] for request in desk.server.requests] == [used, "m"]

    @pytest.mark.parametrize(("options", "sent"), [({}, ["high", "low"]), ({"effort": "medium"}, ["medium"] * 2)])
    def test_it_may_set_the_effort_for_its_turn(self, desk, shelf, options, sent):
        desk.configure(model={"reasoning_effort": "low"})
        put(shelf, "fix", keys="effort: High")
        agent = desk.library()
        agent._controller.agent.models.set_effort(options.get("effort"))
        agent.chat("$fix")
        agent.chat("thanks")
        assert [request.body["reasoning_effort"] for request in desk.server.requests] == sent

    def test_a_conversation_is_not_compacted_for_a_preference(self, desk, shelf):
        models = {"m": {"context_window": 400_000}, "quick": {"context_window": 8_000}}
        desk.configure(provider={"models": models}, roles={"fast": "test/quick"})
        put(shelf, "fix", keys="model_preference: fast")
        desk.turn(call("skill", name="fix"), prompt="word " * 6_000)
        assert last(desk).body["model"] == "m" and "too long" in desk.warnings[0]

    def test_a_dollar_completes_its_name(self, desk, shelf):
        put(shelf, "fix")
        agent = desk.agent()
        with agent.resources:
            complete = Completer(desk.controller, builtin_commands(desk.controller))
            found = asyncio.run(complete("use $f"))
            assert (found.start, found.choices) == (4, (("$fix", "About fix"),))
            assert not asyncio.run(complete("!echo $f")).choices


@pytest.mark.needs("bwrap")
class TestSandbox:
    @pytest.mark.parametrize("at_home", [False, True])
    @pytest.mark.parametrize("place", ["home/.config/enkiball/skills", "home/.claude/skills", "project/.claude/skills"])
    def test_its_scripts_run_and_cannot_be_changed(self, desk, place, at_home):
        root = put(desk.home.parent / place, "fix")
        (root / "run.sh").write_text("echo it ran")
        (secret := desk.home / ".claude/credentials.json").parent.mkdir(exist_ok=True)
        secret.write_text("secret-token")
        options = {"cwd": desk.home} if at_home and place.startswith("home") else {}
        command = (
            f"sh {root}/run.sh; echo x >> {root}/run.sh; mv {root.parent} {root.parent}2; cat {desk.config} {secret}"
        )
        text = desk.sh(command, options).text
        assert "it ran" in text and "secret-t" not in text and (root / "run.sh").read_text() == "echo it ran"
        assert "it ran" in desk.use("read_file", options, path=str(root / "run.sh")).text

    def test_no_tool_writes_to_the_users_skills_unasked(self, desk, shelf):
        root = put(shelf, "fix")
        assert desk.use("write_file", path=str(root / "SKILL.md"), content="x").status == "denied"

    def test_of_a_named_folder_only_the_skills_are_shown(self, desk):
        desk.configure(skill_dirs=[str(desk.outside)])
        put(desk.outside, "fix"), (desk.outside / "private.txt").write_text("x")
        assert desk.sh(f"ls {desk.outside}").text.split()[0] == "fix" and "private" not in desk.results[0].text

    def test_a_checkout_can_change_a_projects_skills(self, desk):
        desk.repository()
        root = put(desk.project / ".agents/skills", "fix")
        desk.git("add", "."), desk.git("commit", "-qm", "skill")
        put(root.parent, "fix", "Changed.")
        desk.sh("git checkout -- .", {"allow": ["sandbox(git)"]}, needs=["git"])
        assert "Bisect" in (root / "SKILL.md").read_text()


@pytest.mark.needs("git")
class TestFetching:
    @pytest.fixture
    def url(self, desk):
        put(desk.outside / "skills", "remote")
        (desk.outside / "skills/leak").mkdir()
        (desk.outside / "skills/leak/SKILL.md").symlink_to(desk.config)
        for step in ("init -q -b main", "add .", "commit -qm first", "tag v1"):
            desk.git(*step.split(), cwd=desk.outside)
        return desk.outside.as_uri()

    def test_it_is_fetched_updated_and_removed_on_request(self, desk, url):
        assert desk.command(f"/skills add {url}").text == f"{url} gives 1 skill: remote."
        assert any("not allowed for a fetched skill" in text for _, text in rows(desk))
        put(desk.outside / "skills", "remote", "Second.")
        desk.git("commit", "-qam", "second", cwd=desk.outside)
        assert "Bisect" in desk.use("skill", name="remote").text
        desk.command("/skills update")
        assert "Second." in desk.use("skill", name="remote").text
        desk.command(f"/skills remove {url}")
        assert desk.use("skill", name="remote").status == "failed"
        desk.command(f"/skills add '{url}#v1'")
        assert "Bisect" in desk.use("skill", name="remote").text

    def test_a_failed_update_holds_up_no_other(self, desk, url):
        desk.git("clone", "-q", url, gone := desk.outside / "gone")
        desk.commands(f"/skills add {gone}", f"/skills add {url}")
        gone.rename(desk.outside / "moved")
        said = desk.command("/skills update")
        assert said.failed and said.text.startswith("Cannot fetch") and f"{url} gives" in said.text

    def test_a_failed_update_keeps_the_copy(self, desk, url):
        desk.command(f"/skills add {url}")
        desk.outside.rename(desk.outside.with_name("moved"))
        said = desk.command("/skills update")
        assert "Cannot fetch" in said.text and "Bisect" in desk.use("skill", name="remote").text

    @pytest.mark.parametrize("address", ["'ext::touch {mark}'", "'--upload-pack=touch {mark}'"])
    def test_an_address_never_becomes_a_command(self, desk, address):
        said = desk.command(f"/skills add {address.format(mark=desk.outside / 'mark')}")
        assert said.failed and not (desk.outside / "mark").exists()


class TestAdmin:
    def approved(self, desk, tool, **arguments):
        desk.questions.clear()
        return desk.use(tool, ADMIN | {"answers": ["once"]}, **arguments)

    @pytest.mark.parametrize("scope", ["user", "project"])
    def test_a_skill_is_made_changed_and_deleted_with_leave(self, desk, shelf, scope):
        root = (shelf if scope == "user" else desk.project / ".enkiball/skills") / "new"
        draft = {"name": "new", "content": text_of("new"), "scope": scope}
        assert desk.use("skill_create", ADMIN, **draft).status == "denied" and not root.exists()
        self.approved(desk, "skill_create", **draft)
        assert "+Bisect first." in desk.questions[0].subject and f"new ({scope})" in desk.use("skill_list", ADMIN).text
        self.approved(desk, "skill_update", name="new", content=text_of("new", "Second."))
        self.approved(desk, "skill_update", name="new", resource="scripts/a.sh", content="echo")
        assert desk.use("skill_read", ADMIN, name="new").text == text_of("new", "Second.")
        self.approved(desk, "skill_delete", name="new")
        assert "scripts/a.sh" in desk.questions[0].subject and not root.exists()

    def test_a_new_skill_can_be_loaded_in_the_same_turn(self, desk):
        make = call("skill_create", name="new", content=text_of("new"))
        desk.turn(make, call("skill", name="new"), Say("done"), answers=["once"], **ADMIN)
        assert "Bisect first." in desk.results[1].text

    @pytest.mark.parametrize(
        ("tool", "arguments", "cause"),
        [
            ("skill_create", {"name": "../x", "content": text_of("x")}, "A name is"),
            ("skill_create", {"name": "x", "content": text_of("y"), "scope": "user"}, "names it y"),
            ("skill_create", {"name": "own", "content": text_of("own"), "scope": "user"}, "exists"),
            ("skill_create", {"name": "x", "content": text_of("x")}, "leads to"),
            ("skill_update", {"name": "own", "content": "x"}, "front matter"),
            ("skill_update", {"name": "own", "content": "x", "resource": "../../enki.json"}, "outside"),
            ("skill_update", {"name": "other", "content": text_of("other")}, "read-only"),
            ("skill_delete", {"name": "review"}, "read-only"),
            ("skill_validate", {"content": "---\nname: a\n---\n"}, "no description"),
        ],
    )
    def test_what_cannot_be_done_is_not_even_asked(self, desk, shelf, tool, arguments, cause):
        put(shelf, "own"), put(desk.home / ".claude/skills", "other")
        (desk.project / ".enkiball").mkdir()
        (desk.project / ".enkiball/skills").symlink_to(desk.outside)
        result = self.approved(desk, tool, **arguments)
        assert result.status == "failed" and cause in result.text and not desk.questions


class TestLibrary:
    def test_it_reads_other_folders_only_on_request(self, desk, shelf):
        put(shelf, "own"), put(desk.home / ".claude/skills", "other"), put(desk.outside, "named")

        def names(**options):
            return [skill.name for skill in desk.library(**options).skills]

        assert names() == ["own"] and names(skill_dirs=[desk.outside]) == ["named"]
        assert names(skill_dirs=()) == [] == names(skill_dirs=[], all_skills=True)
        assert names(all_skills=True) == ["other", "own", "review", "write-skill"]

    def test_its_calls(self, desk, shelf):
        agent = desk.library()
        root = put(shelf, "fix", keys="license: MIT\nallowed-tools: Read Grep")
        (root / "a.txt").write_text("text")
        assert agent.skills == ()
        expected = Skill(
            "fix", "About fix", root, "Bisect first.", "MIT", None, {}, ("Read", "Grep"), source="directory"
        )
        assert agent.reload_skills() == (expected,)
        assert (agent.load_skill("fix"), agent.load_skill("fix", "a.txt")) == ("Bisect first.", "text")
        with pytest.raises(KeyError):
            agent.load_skill("nothing")
        with pytest.raises(ValueError, match="outside"):
            agent.load_skill("fix", "../../enki.json")
        desk.server.script(call("skill", name="fix"))
        agent.chat("go")
        assert "Bisect first." in last(desk).results[0]


def test_enforced_tools_still_hold_when_a_stop_hook_sends_the_model_back(desk):
    desk.configure(hooks={"Stop": [{"command": "grep -q 'stop_hook_active.: *true' || { echo more >&2; exit 2; }"}]})
    desk.write_own("skills/look/SKILL.md", "---\ndescription: d\nallowed-tools: Read\nenforce-tools: true\n---\nx")
    desk.turn("done", call("write_file", path="a", content="x"), prompt="$look")
    assert [result.status for result in desk.results] == ["denied"]
