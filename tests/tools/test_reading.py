import bz2
import gzip
import importlib
import lzma
import os
import re

import pytest

from enki_tui.tools.compressed import ZSTD_MODULE


@pytest.fixture
def tree(desk):
    desk.write(".gitignore", "build/*\r\n*.log\r\n!keep.log\r\n")
    desk.write("src/.gitignore", "made.py\n")
    names = "a.py keep.log x.log build/out.py node_modules/p/i.js src/b.js src/made.py src/deep/c.py .github/ci.yml"
    for name in names.split():
        desk.write(name, "needle\n")


def test_pages_of_lines_add_up_to_the_file(desk):
    desk.configure(limits={"spill_bytes": 4_000})
    content = "".join(f"第 {number} 行 of the file\n" for number in range(600))
    desk.write("a.txt", content)
    pages = []
    offset = 1
    while offset:
        result = desk.use("read_file", path="a.txt", offset=offset)
        assert len(result.text.encode()) <= 4_000 and result.blob is None
        footer = re.search(rf"\[Lines {offset} to \d+ of 600\.(?: Go on with offset=(\d+)\.)?\]$", result.text)
        pages.append(result.text[: footer.start()])
        offset = int(footer[1] or 0)
    assert "".join(pages) == content and len(pages) > 2


def test_a_long_line_is_paged_by_characters(desk):
    desk.configure(limits={"spill_bytes": 4_000})
    line = "".join(f"{number}é" for number in range(2_000))
    desk.write("a.txt", f"\ufeffé\r\n{line}")
    text = desk.use("read_file", path="a.txt", offset=2).text
    seen = ""
    while onward := re.search(r"\n\[.*start=(\d+).*\]$", text):
        seen += text[: onward.start()]
        text = desk.use("read_file", path="a.txt", start=int(onward[1])).text
    assert seen and seen + text == line


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        (b"\xef\xbb\xbfa\r\ncaf\xe9", {}, "a\ncaf\ufffd\n[\ufffd stands for bytes that are not valid UTF-8.]"),
        ("a\nb\nc\n", {"offset": 2, "limit": 1}, "b\n[Lines 2 to 2 of 3. Go on with offset=3.]"),
        ("a\nb\nc", {"limit": 1, "numbered": True}, "1\ta\n[Lines 1 to 1 of 3. Go on with offset=2.]"),
        ("a\nb\nc", {"offset": 2, "numbered": True}, "2\tb\n3\tc\n[Lines 2 to 3 of 3.]"),
        ("a\nb\n", {"offset": 2, "limit": 0, "start": 0, "end": 0, "encoding": ""}, "b\n[Lines 2 to 2 of 2.]"),
        ("a\nb", {"offset": 9}, "[The file has only 2 lines.]"),
        ("a\nb\n", {"offset": 3}, "[The file has only 2 lines.]"),
        ("", {}, "[The file is empty.]"),
        ("中文字", {"start": 1, "end": 3}, "文字"),
    ],
)
def test_reading(desk, content, arguments, expected):
    desk.write("a.txt", content)
    assert desk.use("read_file", path="a.txt", **arguments).text == expected


@pytest.mark.parametrize("tool", ["read_file", "grep", "edit", "write_file"])
@pytest.mark.parametrize("name", ["pipe", "loop", "/dev/zero"])
def test_what_is_no_regular_file_is_refused_at_once(desk, tool, name):
    os.mkfifo("pipe")
    os.symlink("loop", "loop")
    if tool == "write_file" and name == "/dev/zero":
        name = "pipe"
    more = {"grep": {"pattern": "a"}, "edit": {"old_text": "a", "new_text": "b"}, "write_file": {"content": "a"}}
    assert "not a regular file" in desk.use(tool, {"privileged": True}, path=name, **more.get(tool, {})).text


def test_a_binary_file_is_named_not_shown(desk):
    desk.write("a.bin", bytes(range(256)))
    assert "binary" in desk.use("read_file", path="a.bin").text


@pytest.mark.parametrize("packer", [gzip, bz2, lzma, importlib.import_module(ZSTD_MODULE)])
def test_a_compressed_file_is_read_as_its_text(desk, packer):
    desk.write("old log", packer.compress(b"a\nb\nc\nd\n"))
    text = desk.use("read_file", path="old log", offset=2, limit=2).text
    assert text == "b\nc\n[Lines 2 to 3 of 4. Go on with offset=4.]"
    desk.write("cut", packer.compress(b"a line\n" * 1_000)[:-9])
    assert "damaged" in desk.use("read_file", path="cut").text


def test_a_compressed_file_is_searched_when_named_and_else_pointed_out(desk, grep):
    desk.write("logs/old.log.gz", gzip.compress(b"fine\n" * 99 + b"ERROR\n"))
    assert grep("ERROR", path="logs/old.log.gz") == "logs/old.log.gz:100:ERROR"
    assert grep("ERROR").endswith("[Compressed files are searched only when path names one: logs/old.log.gz.]")


def test_a_listing_skips_ignored_heavy_and_hidden_files(desk, tree):
    assert desk.use("list_dir").text.split() == ["a.py", "build/", "keep.log", "src/", "src/b.js", "src/deep/"]
    assert desk.use("list_dir", glob="*.{py,yml}", hidden=True).text.split() == [
        ".github/ci.yml",
        "a.py",
        "src/deep/c.py",
    ]
    assert desk.use("list_dir", path="build").text == "out.py"


def test_a_long_listing_says_how_to_narrow_it(desk):
    for number in range(1_100):
        desk.write(f"many/{number}")
    desk.write("zebra")
    listing = desk.use("list_dir").text
    assert "zebra" in listing and listing.endswith("Narrow it with path, depth or glob.]")


def test_odd_names_are_shown_as_bash_reads_them(desk, grep):
    for name in (os.fsdecode(b"caf\xe9"), "two\nlines", "-dash"):
        desk.write(name, "needle")
    names = ["-dash", r"$'caf\xe9'", r"$'two\x0alines'"]
    assert desk.use("list_dir").text.split("\n") == names
    assert grep("needle").split("\n") == [f"{name}:1:needle" for name in names]
    assert [desk.use("read_file", path=name).text for name in names] == ["needle"] * 3


def test_a_search_skips_ignored_and_heavy_folders(desk, tree, grep):
    os.mkfifo("pipe")
    desk.write("binary", b"needle\0")
    (desk.outside / "secret").write_text("needle")
    os.symlink(desk.outside, "link")
    found = ".github/ci.yml a.py keep.log src/b.js src/deep/c.py".split()  # noqa: SIM905
    assert grep("needle").startswith("".join(f"{name}:1:needle\n" for name in found) + "[Binary file matches: binary. ")
    assert grep("needle", glob="*.js") == "src/b.js:1:needle"
    assert grep("needle", path="build") == "build/out.py:1:needle"


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.{js,py} !deep/ !a.* !{made,out}.py", ["src/b.js"]),
        ("!.* !src", ["a.py", "keep.log", "my notes!"]),
        ("my notes!", ["my notes!"]),
    ],
)
def test_globs_leave_files_out(desk, tree, grep, glob, names):
    desk.write("my notes!", "needle\n")
    assert grep("needle", glob=glob).split("\n") == [f"{name}:1:needle" for name in names]
    assert [name for name in desk.use("list_dir", glob=glob).text.split("\n") if name != "build/"] == names


def test_a_listing_that_only_leaves_out_still_has_its_folders(desk, tree):
    assert desk.use("list_dir", glob="!build/ !*.log").text.split() == ["a.py", "src/", "src/b.js", "src/deep/"]


def test_search_options(desk, grep):
    desk.write("a.txt", "one\r\n--Two(\r\nthree\r\nfour\r\n")
    assert grep("--two(", fixed=True, ignore_case=True, context=1) == "a.txt-1-one\na.txt:2:--Two(\na.txt-3-three"
    assert grep("(?<=t)hree$", path="a.txt") == "a.txt:3:three"
    assert "fixed=true" in grep("two(")
    assert grep("absent").startswith("[No match")


def test_a_search_is_bounded_and_shows_the_match_in_a_long_line(desk, grep):
    desk.write("min.js", "a" * 300_000 + "NEEDLE" + "b" * 300_000 + "\nNEEDLE\n")
    desk.write("many.txt", "hay\n" * 50_000)
    found = grep("NEEDLE")
    assert "aNEEDLEb" in found and found.endswith("min.js:2:NEEDLE") and len(found) < 600
    assert grep("hay").endswith("[Cut after 500 matches; there are more. Narrow the pattern, path or glob.]")


def test_a_search_of_the_home_folder_leaves_out_keys_and_dotfiles(desk, grep):
    desk.write(desk.home / ".netrc", "secret-test-key")
    desk.write(desk.home / "notes", "secret-test-key")
    assert grep("secret-test", {"cwd": desk.home}) == "notes:1:secret-test-key"
    assert desk.use("list_dir", {"cwd": desk.home}, hidden=True).text == "notes"
