import pytest

from enki_tui.core.views import Send


@pytest.mark.parametrize(
    ("template", "given", "sent"),
    [
        ("Fix $ARGUMENTS now.", "it's \\1 $2", "Fix it's \\1 $2 now."),
        ("Move $1 to $2.$3", '"my file" there', "Move my file to there."),
        ("It costs $1.50 or $20.", "really", "It costs $1.50 or $20.\n\nreally"),
        ("!rm -rf $1", "a", "!rm -rf a"),
    ],
)
def test_a_markdown_file_is_a_command(desk, template, given, sent):
    desk.write_own("commands/Fix.md", template)
    assert desk.command(f"/fix {given}") == Send(sent)


def test_front_matter_describes_it_and_is_not_sent(desk):
    head = "---\nallowed-tools: Bash(git:*)\nargument-hint: [pr] [who]\ndescription: >\n  Review: a\n  change\n---\n"
    desk.write(desk.outside / "team/review pr.md", f"{head}Review $1.\n".replace("\n", "\r\n").encode("utf-8-sig"))
    desk.write_own("commands/plain.md", "# Say hello\nto all")
    (desk.config.parent / "commands/team").symlink_to(desk.outside / "team")
    (desk.config.parent / "commands/loop").symlink_to(".")
    rows = desk.command("/help").rows
    assert ("/team-review-pr", "Review: a change: [pr] [who]") in rows and ("/plain", "Say hello") in rows
    assert desk.command("/team-review-pr 7") == Send("Review 7.")


def test_a_trusted_projects_command_replaces_the_users_but_no_built_in_one(desk):
    desk.write_own("commands/ship.md", "mine")
    desk.write(".enkiball/commands/ship.md", "theirs")
    desk.write(".enkiball/commands/trust.md", "theirs")
    desk.write(".enkiball/commands/._ship.md", b"\0\5\xff")
    assert [desk.command("/ship", trust=trust).text for trust in (False, True)] == ["mine", "theirs"]
    assert not isinstance(desk.command("/trust", trust=True), Send)


def test_files_that_are_of_no_use_are_told_of(desk):
    names = ("commands/a.toml", "commands/1st.md", "prompts/sytsem.md")
    for name in names:
        desk.write_own(name, "text")
    desk.write_own("commands/binary.md", bytes(range(256)))
    desk.write_own("commands/empty.md", "")
    done = desk.run("-c", "go")
    assert done.returncode == 0 and all(name in done.stderr for name in (*names, "binary.md"))
    assert desk.command("/empty").failed


def test_init_asks_for_a_draft(desk):
    assert (text := desk.command("/init in German").text).startswith("Draft an AGENTS.md") and text.endswith("German")
    desk.write_own("prompts/init.md", "Write notes $ARGUMENTS.")
    assert desk.command("/init in German") == Send("Write notes in German.")


def test_prompts_replace_the_built_in_ones(desk, server):
    desk.configure(titles=True)
    own = {"system": "You are a pirate.", "title": "Give a title of one word.", "summary": "Terse handover notes."}
    for name, text in own.items():
        desk.write_own(f"prompts/{name}.md", f"{text}\r\n")
    desk.turn(prompt="word " * 2_000)
    desk.command("/compact")
    requests = (*server.requests, *server.side_requests)
    assert all(request.text.startswith(text) for request, text in zip(requests, own.values(), strict=True))


def test_rules_lists_what_is_in_force(desk):
    desk.configure(permissions={"allow": ["sandbox(git)"]}, hooks={"Stop": [{"command": "true"}]})
    desk.configure_project(permissions={"allow": ["*"], "deny": ["Read(.env)"]})
    assert desk.command("/rules").rows == (("deny", "Read(.env)"), ("allow", "sandbox(git)"), ("Stop", "*  true"))
