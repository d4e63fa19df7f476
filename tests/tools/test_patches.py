import errno
import json
import random

import pytest

from enki_tui.core.errors import ToolError
from enki_tui.core.forms import ModelQuestion
from enki_tui.tools.patch import applying
from enki_tui.tools.patch.hunks import patched
from enki_tui.tools.patch.parsing import Hunk
from tests.support.family import Family, agents
from tests.support.files import state
from tests.support.server import call

SEVERAL = (
    "*** Update File: a.txt\n@@\n-one\n+two\n"
    "*** Add File: new/b.txt\n+three\n"
    "*** Delete File: c.bin\n"
    "*** Update File: d.sh\n*** Move to: bin/e.sh\n@@\n-four\n+five"
)


def patch(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def apply(desk, body, **options):
    return desk.use("apply_patch", options, input=patch(body))


@pytest.fixture
def before(desk):
    desk.write("a.txt", "one\n")
    desk.write("c.bin", bytes(range(256)))
    desk.write("d.sh", "four\n").chmod(0o755)
    return state(desk.project)


def test_several_files_are_changed_and_one_undo_brings_them_back(desk, before):
    desk.configure(limits={"tools": 1})
    result = apply(desk, SEVERAL)
    files = {str(path.relative_to(desk.project)): path.read_text() for path in desk.project.rglob("*.*")}
    assert files == {"a.txt": "two\n", "new/b.txt": "three\n", "bin/e.sh": "five\n"}
    assert (desk.project / "bin/e.sh").stat().st_mode & 0o777 == 0o755
    assert result.text == "Updated a.txt.\nCreated new/b.txt.\nDeleted c.bin.\nMoved d.sh to bin/e.sh."
    assert result.display["diff"].endswith("Deleted c.bin\nMoved d.sh to bin/e.sh\n@@ -1 +1 @@\n-four\n+five")
    desk.command("/revert files")
    assert state(desk.project) == before


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("*** Update File: a.txt\n@@\n-missing\n+x", "are not in the file"),
        ("*** Update File: gone.txt\n@@\n-a\n+b", "gone.txt does not exist"),
        ("*** Add File: a.txt\n+x", "a.txt exists"),
        ("*** Update File: a.txt\n*** Move to: new/b.txt", "new/b.txt exists"),
        ("*** Add File: z.txt\nx", "does not start with +"),
        ("*** Add File: ../outside/z.txt\n+x", "outside the granted"),
        ("*** Add File: .git/hooks/pre-commit\n+x", "read-only"),
        ("*** Add File: a.txt/inside\n+x", "Not a directory"),
        ("*** Add File: z\n+x\n*** Add File: z/inside\n+x", "Nothing was changed"),
        ("*** Rename File: a.txt", "no header"),
    ],
)
def test_one_fault_stops_all(desk, before, more, said):
    result = apply(desk, f"{SEVERAL}\n{more}")
    assert not result.ok and said in result.text and state(desk.project) == before


def test_a_patch_that_was_cut_off_is_refused(desk, before):
    assert "cut off" in desk.use("apply_patch", input=f"*** Begin Patch\n{SEVERAL}").text
    assert state(desk.project) == before


def test_a_write_that_fails_takes_the_others_back(desk, before, monkeypatch):
    remove = applying.remove_entry

    def failing(path, *, is_folder):
        if path.name == "d.sh":
            raise OSError(errno.EIO, "Input/output error")
        remove(path, is_folder=is_folder)

    monkeypatch.setattr(applying, "remove_entry", failing)
    assert apply(desk, SEVERAL).text == "d.sh: Input/output error. Nothing was changed."
    assert state(desk.project) == before


@pytest.mark.parametrize(
    "rule", ["edit(new/*)", "write_file(c.bin)", "Edit(bin/e.sh)", "read_file(d.sh)", "apply_patch", "write_file"]
)
def test_a_rule_about_one_file_stops_all(desk, before, rule):
    result = apply(desk, SEVERAL, deny=[rule])
    assert result.status == "denied" and state(desk.project) == before and not desk.warnings


def test_a_failed_hunk_reveals_nothing_of_a_denied_file(desk):
    desk.write(".env", "KEY=hunter2\n")
    assert "hunter2" not in apply(desk, "*** Update File: .env\n@@\n-KEY=\n+x", deny=["read_file(.env)"]).text


def test_hooks_see_each_file_once_before_any_is_written_and_once_after_all(desk, before):
    seen = desk.outside / "seen"
    spy = [{"matcher": "Edit|Write", "command": f"cat >> {seen}; ls -d a.txt c.bin new >> {seen}.ls 2>/dev/null; true"}]
    desk.configure(hooks={"PreToolUse": spy, "PostToolUse": spy})
    apply(desk, SEVERAL)
    inputs = [json.loads(line) for line in seen.read_text().splitlines()]
    calls = [(each["tool_name"], each["tool_input"]["file_path"].rpartition("/")[2]) for each in inputs]
    assert calls[:5] == [("Edit", "a.txt"), ("Write", "e.sh"), ("Write", "c.bin"), ("Edit", "d.sh"), ("Write", "b.txt")]
    assert sorted(calls[5:]) == sorted(calls[:5])
    assert (desk.outside / "seen.ls").read_text().split() == ["a.txt", "c.bin"] * 5 + ["a.txt", "new"] * 5


@pytest.mark.parametrize(
    "guard",
    ["! grep -q three || exit 2", """echo '{"hookSpecificOutput": {"updatedInput": {"path": "x", "content": ""}}}'"""],
)
def test_a_hook_that_blocks_or_rewrites_one_file_stops_all_and_no_formatter_runs(desk, before, guard):
    hooks = {"PreToolUse": [{"matcher": "Write", "command": guard}], "PostToolUse": [{"command": "touch formatted"}]}
    desk.configure(hooks=hooks)
    assert not apply(desk, SEVERAL).ok and state(desk.project) == before


def test_what_the_user_saves_while_a_question_is_open_is_kept(desk, before):
    async def approve(question):
        assert question.is_diff and "+three" in question.subject
        desk.write("c.bin", "precious")
        return "once"

    desk.configure(permissions={"ask": ["write_file(new/*)"]})
    result = apply(desk, SEVERAL, approver=approve)
    assert "c.bin changed meanwhile" in result.text and (desk.project / "a.txt").read_text() == "one\n"


def test_a_file_with_unseen_changes_is_not_deleted(desk):
    file = desk.write("a.txt", "one\n")
    desk.use("read_file", path="a.txt")
    file.write_text("the user's\n")
    assert not apply(desk, "*** Delete File: a.txt", continue_newest=True).ok and file.exists()


def test_unseen_changes_stay_unseen_over_a_move(desk):
    file = desk.write("a.txt", "one\n")
    desk.use("read_file", path="a.txt")
    file.write_text("the user's\n")
    apply(desk, "*** Update File: a.txt\n*** Move to: b.txt", continue_newest=True)
    assert "+the user's" in desk.use("write_file", {"continue_newest": True}, path="b.txt", content="two").text


def test_two_hard_links_are_one_file(desk):
    (desk.project / "b").hardlink_to(desk.write("a", "one\ntwo\n"))
    assert "the same file" in apply(desk, "*** Update File: a\n-one\n+1\n*** Update File: b\n-two\n+2").text


def test_a_role_can_be_denied_patches(desk, server, before):
    desk.write_own("agents/careful.md", "---\ndisallowedTools: apply_patch\n---\nTake care.")
    family = Family(server, agents("work", role="careful"), work=[call("apply_patch", input=patch(SEVERAL))])
    desk.turn()
    assert 'no tool "apply_patch"' in family.last("work").results[0] and state(desk.project) == before


def test_a_link_is_updated_through_but_not_deleted_through(desk):
    file = desk.write("a.txt", "one\n")
    (desk.project / "link").symlink_to("a.txt")
    assert "symbolic link" in apply(desk, "*** Delete File: link").text
    apply(desk, "*** Update File: link\n-one\n+two")
    assert file.read_text() == "two\n" and (desk.project / "link").is_symlink()


def test_a_hundred_files(desk):
    assert apply(desk, "\n".join(f"*** Add File: {number}\n+x" for number in range(100))).ok
    assert len(list(desk.project.iterdir())) == 100


TWICE = "def a():\n    return 1\ndef b():\n    return 1\n"


@pytest.mark.parametrize(
    ("content", "hunks", "wanted"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc", "-a\n+x\n+y\n b\n-c\n+z", b"\xef\xbb\xbfx\r\ny\r\nb\r\nz"),
        (b"a\r\nb\nc\r\n", " b\n+x\n c", b"a\r\nb\nx\nc\r\n"),
        ("a\n中\n".encode("utf-16"), "-中\n+文", "a\n文\n".encode("utf-16")),
        ("é ".encode() * 9 + b"\n\xff = 1\n", "-\ufffd = 1\n+\ufffd = 2", "é ".encode() * 9 + b"\n\xff = 2\n"),
        ("it’s 1  \nb\x0cc\n", " it's 1\n-b\x0cc\n+d", "it’s 1  \nd\n"),
        ("it’s 1\n", "-it's 1\n+it's 2", "it’s 2\n"),
        (TWICE, "@@ def b():\n-    return 1\n+    return 2", TWICE[:-2] + "2\n"),
        (TWICE, "@@ def a\n-    return 1\n+    return 2", TWICE.replace("1", "2", 1)),
        (TWICE, "@@\n-    return 1\n+    return 2\n@@\n-    return 1\n+    return 2", TWICE.replace("1", "2")),
        (TWICE, "@@\n-    return 1\n+    return 2\n*** End of File", TWICE[:-2] + "2\n"),
        ("a\nb\nc\n", "@@ -3,1 +3,1 @@\n-c\n+z\n@@ -1 +1 @@\n-a\n+x", "x\nb\nz\n"),
        ("a\n\nb\n", "@@\na\n\n-b\n+c", "a\n\nc\n"),
        ("a", "@@\n+b", "a\nb"),
        ("", "@@\n+b", "b\n"),
        ("a\nb\n", "@@ a\n+x", "a\nx\nb\n"),
        ("if a:\n    b\n  \nc\n", "     b\n-\n-c\n+d", "if a:\n    b\nd\n"),
        ("a – b\nc\n", " a - b\n-c\n+d", "a – b\nd\n"),
        ("a\nb\nc\n", "@@\n-a\n+x\n b\n\n@@\n b\n-c\n+z", "x\nb\nz\n"),
        ("def a():\n    1\ndef b():\n    2\n", "@@ def b():\n-    1\n+    9", None),
        ("def a():\n    1\n", "@@ def gone():\n-    1\n+    9", None),
        ("a\nb\n", "@@ -1,0 +2,1 @@\n+x", None),
        (TWICE, "@@\n-    return 1\n+    return 2", None),
        (TWICE * 2, "@@ def b():\n-    return 1\n+    return 2", None),
        (TWICE, "@@\n def b():\n-return 1\n+return 2", None),
        ("a\nb\n", "@@\n-a\n+x\n b\n@@\n a\n-b\n+y", None),
        (b"a\n\0\0\0b\n", "-a\n+x", None),
    ],
)
def test_only_the_bytes_asked_for_change(desk, content, hunks, wanted):
    file = desk.write("a.txt", content)
    expected = desk.write(desk.outside / "expected", content if wanted is None else wanted)
    result = apply(desk, f"*** Update File: a.txt\n{hunks}")
    assert file.read_bytes() == expected.read_bytes() and result.ok == (wanted is not None), result.text


@pytest.mark.parametrize("seed", range(5))
def test_a_true_patch_gives_the_true_result_or_an_error(seed):
    """Few different lines, so that most hunks fit in several places."""
    chance = random.Random(seed)
    applied = 0
    for _ in range(500):
        lines = chance.choices("abcd", k=24)
        hunks = []
        wanted = list(lines)
        for start in sorted(chance.sample(range(0, 24, 4), chance.randint(1, 3))):
            first, changed, *rest = lines[start : start + chance.randint(2, 4)]
            hunks.append(Hunk(lines=[(" ", first), ("-", changed), ("+", "new"), *((" ", line) for line in rest)]))
            wanted[start + 1] = "new"
        try:
            assert patched("\n".join(lines), hunks) == ("\n".join(wanted), False)
            applied += 1
        except ToolError as error:
            assert "more than once" in str(error)
    assert applied > 100


@pytest.mark.parametrize("then", [" && ", "; ", "\n"])
def test_a_here_document_may_go_to_a_folder_first_and_have_commands_after_it(desk, then):
    desk.write("src/a.txt", "one\n")
    body = patch("*** Update File: a.txt\n-one\n+$two")
    desk.turn(call("run_command", command=f"cd src{then}apply_patch <<EOF\n{body}EOF\ncat a.txt"), sandbox=False)
    assert [result.text for result in desk.results] == ["Updated src/a.txt.", "$two\n[exit code 0]"]


def test_what_follows_a_here_document_runs_only_if_the_patch_was_applied(desk):
    first, second = (f"apply_patch <<EOF\n{patch(f'*** Add File: {name}')}EOF\n" for name in "ab")
    desk.turn(call("run_command", command=f"{first}{second}touch c"), sandbox=False, deny=["edit(b)"])
    assert [result.status for result in desk.results] == ["ok", "denied", "failed"]
    assert [path.name for path in desk.project.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("model", "is_offered"),
    [("gpt-5.5", True), ("openai/gpt-oss-120b", True), ("o3", True), ("claude-sonnet-5", False), ("olmo3", False)],
)
def test_only_openais_models_are_told_of_it(desk, server, model, is_offered):
    desk.configure(provider={"models": {model: {"context_window": 400_000}}})
    desk.repository()
    desk.turn(prepare=lambda agent: desk.controller.requests.add_handler(ModelQuestion, None))
    assert (b'"apply_patch"' in server.requests[0].raw) == is_offered
    assert len(server.requests[0].raw) < 8_000 and b'"ask_user"' in server.requests[0].raw


def test_without_the_file_tools_there_is_no_patching(desk, before):
    assert "no tool named" in apply(desk, SEVERAL, tools=["read_file"]).text
    assert "write_file, which is not available" in apply(desk, SEVERAL, tools=["edit"]).text
    assert state(desk.project) == before
