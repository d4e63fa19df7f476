import os

import pytest

from enki_tui.tools.disk import open_regular, replace_content


def encoded(value):
    return value if isinstance(value, bytes) else value.encode()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\nc\r\n", "a\nb", "a\nB\nB2", "a\r\nB\r\nB2\r\nc\r\n"),
        ("a\r\nb\r\n", "b", "b\nc", "a\r\nb\r\nc\r\n"),
        ("a\r\nb\r\n", "\nb", "\nx\nb", "a\r\nx\r\nb\r\n"),
        ("a\nb\n", "a\r\nb", "a\r\nc", "a\nc\n"),
        ("a\r\nb\nc\r\nd", "a\nb\nc\nd", "A\nb\nc\nD", "A\r\nb\nc\r\nD"),
        ("\ufeffx = 1", "x = 1", "y = 1", "\ufeffy = 1"),
        (b"x=1 # caf\xe9\n\xc3\xa9", "x=1 # caf\ufffd", "x=2 # caf\ufffd", b"x=2 # caf\xe9\n\xc3\xa9"),
        ("say “it’s old” now", '"it\'s old"', '"it\'s new"', "say “it’s new” now"),
        ('print("a")', "print(“a”)", "print(“b”)", 'print("b")'),
        ('“a” "a"', '"a"', '"b"', '“a” "b"'),
        ("a.c abc", "a.c", r"\1\g<0>", r"\1\g<0> abc"),
    ],
)
def test_an_edit_changes_only_what_was_asked(desk, before, old, new, after):
    file = desk.write("a.txt", before)
    assert desk.use("edit", path="a.txt", old_text=old, new_text=new).ok
    assert file.read_bytes() == encoded(after)


def test_mode_symlinks_and_hard_links_survive(desk):
    script = desk.write("run.sh", "old")
    linked = desk.write("linked", "old text")
    script.chmod(0o751)
    os.symlink("run.sh", "link")
    os.link("linked", "twin")
    desk.use("edit", path="link", old_text="old", new_text="new")
    desk.use("write_file", path="twin", content="new")
    assert (script.read_text(), script.stat().st_mode & 0o777, os.readlink("link")) == ("new", 0o751, "run.sh")
    assert linked.read_text() == "new" and sorted(os.listdir()) == ["link", "linked", "run.sh", "twin"]


@pytest.mark.parametrize(
    ("old", "said"),
    [
        ("total", "more than once (line 2, 3)"),
        ("aa", "more than once (line 4)"),
        ("def f():\n  total = 1", "from line 1 (mind the whitespace):\ndef f():\n\ttotal = 1"),
        ("return totals + 1", "from line 3 (mind the whitespace):\n\treturn total"),
        ("§§§", "Nothing in it is similar"),
    ],
)
def test_a_miss_changes_nothing_and_helps(desk, old, said):
    file = desk.write("a.py", content := "def f():\n\ttotal = 1\n\treturn total\naaa")
    result = desk.use("edit", path="a.py", old_text=old, new_text="x")
    assert not result.ok and said in result.text and file.read_text() == content


def test_replace_all_and_its_diff(desk):
    file = desk.write("a.txt", "".join(f"{n}\n" for n in range(20)) + "x x\n")
    result = desk.use("edit", path="a.txt", old_text="x", new_text="y", replace_all=True)
    assert file.read_text().endswith("y y\n") and "2 replacements" in result.text
    assert result.display["summary"] == "+1 -1" and result.display["written"] == ["a.txt"]
    assert result.display["diff"] == "@@ -18,4 +18,4 @@\n 17\n 18\n 19\n-x x\n+y y"


def test_writing_makes_folders_and_appends(desk):
    desk.use("write_file", path="a/b/c.txt", content="一\r\n")
    desk.use("write_file", path="a/b/c.txt", content="二", append=True)
    assert (desk.project / "a/b/c.txt").read_bytes() == "一\r\n二".encode()


def test_a_link_that_appears_after_the_gate_is_not_followed(desk):
    (desk.outside / "a").write_text("theirs")
    os.symlink(desk.outside, "swapped")
    for attempt in (open_regular, lambda path: replace_content(path, b"ours")):
        with pytest.raises(NotADirectoryError):
            attempt(desk.project / "swapped/a")
    assert (desk.outside / "a").read_text() == "theirs"


def test_a_rewrite_keeps_the_line_ends_and_the_bom_that_the_model_cannot_see(desk):
    file = desk.write("a.txt", "\ufeffa\r\n")
    desk.use("write_file", path="a.txt", content="b\n")
    desk.use("write_file", path="a.txt", content="c\n", append=True)
    assert file.read_bytes() == "\ufeffb\r\nc\r\n".encode()
    assert "names a folder" in desk.use("write_file", path="new/", content="").text


def test_undecodable_bytes_are_never_overwritten_with_their_stand_in(desk):
    file = desk.write("a.txt", content := b"caf\xe9\nna\xefve\n" + "→ déjà vu\n".encode())
    result = desk.use("edit", path="a.txt", old_text="caf\ufffd\nna\ufffdve\n", new_text="na\ufffdve\ncaf\ufffd\n")
    assert "not UTF-8" in result.text and file.read_bytes() == content
    result = desk.use("write_file", path="a.txt", content=content.decode(errors="replace"))
    assert "not UTF-8" in result.text and file.read_bytes() == content
