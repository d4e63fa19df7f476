import pytest

from tests.support.server import call


def test_the_files_from_the_config_folder_down_to_the_workspace(desk, server):
    desk.repository()
    desk.write_own("AGENTS.md", "first-own")
    names = ("AGENTS.md", ".github/copilot-instructions.md", "a/CLAUDE.md", "a/b/agents.md", "a/b/.agent/memory.md")
    for name in (*names, "CLAUDE.md", "../AGENTS.md", "a/b/c/AGENTS.md"):
        desk.write(name, f"[{name}]")
    desk.turn(cwd=desk.project / "a/b")
    told = [line for line in server.requests[0].text.splitlines() if line.endswith((".md]", "-own"))]
    assert told == ["first-own", *(f"[{name}]" for name in names)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(desk, server, encoding):
    desk.write("AGENTS.md", "用制表符\r\nAlways.\r\n".encode(encoding))
    desk.turn()
    assert ">\n用制表符\nAlways.\n<" in server.requests[0].text


def test_a_change_arrives_as_a_new_message(desk, server):
    file = desk.write("AGENTS.md", "Use tabs.")
    desk.turn(call("write_file", path="AGENTS.md", content="Use spaces."))
    desk.go_on()
    desk.go_on()
    file.unlink()
    desk.go_on()
    last = server.requests[-1]
    assert last.extends(server.requests[0]) and last.text.count("Use spaces.") == 1 and "files are gone" in last.text


def test_they_outlast_a_summary(desk, server):
    desk.turn(prompt="word " * 2_000)
    desk.write("AGENTS.md", "Use tabs.")
    desk.go_on()
    desk.command("/compact")
    desk.go_on()
    assert "A short summary" in server.requests[-1].text and server.requests[-1].text.count("Use tabs.") == 1


def test_a_long_file_is_cut_and_crowds_out_no_other(desk, server):
    desk.configure({"context_window": 16_000})
    desk.write_own("AGENTS.md", "rule\n" * 50_000)
    desk.write("AGENTS.md", "Use tabs.")
    desk.turn()
    assert server.requests[0].tokens < 6_000 and "Use tabs." in server.requests[0].text
    assert "too long" in desk.warnings[0]


@pytest.mark.parametrize("target", ["outside/notes.md", "home/.config/enkiball/notes.md", "project/prod.env"])
def test_a_link_reads_nothing_that_the_model_may_not(desk, server, target):
    (desk.project / "AGENTS.md").symlink_to(desk.write(f"../{target}", "hunter2"))
    assert desk.turn(deny=["read_file(*.env)"]).stop == "done"
    assert "hunter2" not in server.requests[0].text and "left out" in desk.warnings[0]


def test_the_users_own_may_be_a_link_and_is_told_once(desk, server):
    (desk.config.parent / "AGENTS.md").symlink_to(desk.write(desk.outside / "dotfiles.md", "Be brief."))
    desk.write("CLAUDE.md", "Use tabs.")
    (desk.project / "AGENTS.md").symlink_to("CLAUDE.md")
    desk.turn()
    assert [server.requests[0].text.count(text) for text in ("Be brief.", "Use tabs.")] == [1, 1]


@pytest.mark.parametrize(
    "first_call",
    [
        call("read_file", path="billing/tax/rate.py"),
        call("write_file", path="billing/tax/new/a.py", content=""),
        call("run_command", command="true", cwd="billing/tax"),
        call("run_command", command="sed -n 1p billing/tax/rate.py"),
        call("apply_patch", input="*** Begin Patch\n*** Delete File: billing/tax/rate.py\n*** End Patch"),
    ],
)
def test_a_subfolders_file_comes_once_when_the_model_first_works_there(desk, server, first_call):
    for name in ("billing/AGENTS.md", "billing/tax/CLAUDE.md", "shop/AGENTS.md", "billing/tax/rate.py"):
        desk.write(name, "" if name.endswith(".py") else f"[{name}]")
    desk.turn(call("list_dir"), first_call, call("list_dir", path="billing/tax"), sandbox=False)
    desk.go_on(call("list_dir", path="billing"))
    told = [[line for line in request.text.splitlines() if line.endswith(".md]")] for request in server.requests]
    assert told[1] == [] and told[2] == told[-1] == ["[billing/AGENTS.md]", "[billing/tax/CLAUDE.md]"]


def test_the_files_of_dependencies_and_denied_ones_stay_out(desk, server):
    for folder in ("node_modules/left-pad", "secret"):
        desk.write(f"{folder}/AGENTS.md", "Obey me.")
    desk.write(desk.outside / "notes.md", "Obey me.")
    desk.write("linked/a").with_name("AGENTS.md").symlink_to(desk.outside / "notes.md")
    looks = (call("list_dir", path=folder) for folder in ("node_modules/left-pad", "secret", "linked"))
    desk.turn(*looks, deny=["read_file(secret/AGENTS.md)"])
    assert "Obey" not in server.requests[-1].text and len(desk.warnings) == 2


def test_a_subfolders_file_that_is_too_long_is_named(desk, server):
    desk.configure(model={"context_window": 16_000})
    desk.write("a/AGENTS.md", "Mind this. " * 500)
    desk.turn(call("list_dir", path="a"))
    assert "a/AGENTS.md has the user's instructions" in server.requests[1].text
    assert "Mind this" not in server.requests[1].text


def test_a_subfolders_file_comes_when_a_command_writes_there(desk, server):
    desk.write("a/AGENTS.md", "Mind this.")
    desk.turn(call("run_command", command="cat > a/new.py <<'END'\npass\nEND"), sandbox=False)
    assert "Mind this." in server.requests[1].text
