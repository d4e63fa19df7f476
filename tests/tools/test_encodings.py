import codecs
import gzip
import os
import subprocess
import tarfile
import unicodedata
from pathlib import Path

import pytest

from tests.support.server import call

FRENCH = "Le café est prêt à côté de la fenêtre."
CHINESE = "这个目录保存每天的报表，请不要删除。"
JAPANESE = "設定ファイルです。変更したら再起動してください。"
SAMPLES = [
    pytest.param(FRENCH, "latin-1", b"", "Latin-1", id="latin-1"),
    pytest.param(CHINESE, "gbk", b"", "GBK", id="gbk"),
    pytest.param(JAPANESE, "shift_jis", b"", "Shift-JIS", id="shift-jis"),
    pytest.param(CHINESE, "utf-16-le", codecs.BOM_UTF16_LE, "UTF-16LE", id="utf-16"),
    pytest.param(FRENCH, "utf-16-be", b"", "UTF-16BE", id="utf-16 without a BOM"),
]
ASCII_LINES = "nothing to see here\n" * 30_000
OPS = {"toolsets": ["ops"]}


@pytest.mark.parametrize(("line", "codec", "bom", "name"), SAMPLES)
def test_a_file_is_read_and_changed_in_its_own_encoding(desk, line, codec, bom, name):
    file = desk.write("a.ini", bom + f"# {line}\r\nlimit=5\r\n".encode(codec))
    text = desk.use("read_file", path="a.ini").text
    assert text.startswith(f"# {line}\nlimit=5\n[") and name in text
    assert name in desk.use("edit", path="a.ini", old_text="limit=5", new_text=f"limit=9 # {line[:8]}").text
    assert name in desk.use("write_file", path="a.ini", content=f"{line}\n", append=True).text
    assert file.read_bytes() == bom + f"# {line}\r\nlimit=9 # {line[:8]}\r\n{line}\r\n".encode(codec)
    desk.use("write_file", path="a.ini", content=f"{line}\n")
    assert file.read_bytes() == bom + f"{line}\r\n".encode(codec)


@pytest.mark.parametrize("text", ["café\nnaïve\n", "São Paulo\n", "price = 5 £\n", "20°C ± 2\n", "résumé\n"])
def test_a_few_accents_are_taken_for_western_ones(desk, text):
    desk.write("a.txt", text.encode("latin-1"))
    assert desk.use("read_file", path="a.txt").text.startswith(text)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("edit", {"old_text": "café", "new_text": "→"}),
        ("write_file", {"content": "→"}),
        ("write_file", {"content": "→", "append": True}),
    ],
)
def test_what_the_encoding_cannot_hold_is_refused(desk, tool, arguments):
    file = desk.write("a.txt", FRENCH.encode("latin-1"))
    result = desk.use(tool, path="a.txt", **arguments)
    assert not result.ok and "Latin-1" in result.text and "U+2192" in result.text
    assert file.read_bytes() == FRENCH.encode("latin-1")


def test_short_gbk_is_not_taken_for_damaged_utf_8(desk):
    file = desk.write("a.c", "// 系统时钟\nint x;".encode("gbk"))
    assert "GBK" in desk.use("edit", path="a.c", old_text="x;", new_text="x; // 秒").text
    assert file.read_bytes() == "// 系统时钟\nint x; // 秒".encode("gbk")


@pytest.mark.parametrize(
    ("tool", "arguments", "after"),
    [
        ("edit", {"old_text": "C, 10", "new_text": "C, 9°"}, "/* 25°C, 9° µs */"),
        ("write_file", {"content": "°", "append": True}, "/* 25°C, 10 µs */°"),
        ("write_file", {"content": "é"}, "é"),
    ],
)
def test_a_weak_guess_writes_no_new_characters_until_the_encoding_is_named(desk, tool, arguments, after):
    file = desk.write("a.c", before := "/* 25°C, 10 µs */".encode("latin-1"))
    refusal = desk.use(tool, path="a.c", **arguments)
    assert not refusal.ok and 'encoding="cp1252"' in refusal.text and file.read_bytes() == before
    for name in ("nonsense", "hex", "utf-16", "idna", 5):
        assert "must be an encoding" in desk.use(tool, path="a.c", encoding=name, **arguments).text
    assert desk.use(tool, path="a.c", encoding="latin-1", **arguments).ok
    assert file.read_bytes() == after.encode("latin-1")


def test_a_weak_guess_is_called_so_and_leaves_ascii_alone(desk, grep):
    file = desk.write("a.c", "/* 25°C, 10 µs */\n".encode("latin-1"))
    assert "a weak guess" in desk.use("read_file", path="a.c").text
    assert grep("C, 10").startswith("a.c:1:/* 25°C, 10 µs */\n[")
    assert "a weak guess" in desk.use("edit", path="a.c", old_text="°C, 10", new_text="°C, 20").text
    assert file.read_bytes() == "/* 25°C, 20 µs */\n".encode("latin-1")
    desk.write("b.txt", "# 設定\n".encode("big5"))
    assert desk.use("read_file", path="b.txt", encoding="big5").text.startswith("# 設定\n[Read as big5.")


def test_a_file_with_nuls_is_not_edited_and_an_archive_is_no_text(desk):
    with tarfile.open("a.tar", "w") as archive:
        archive.add(desk.write("a.txt", "limit=5\n" * 500), "a.txt")
    desk.write("late.bin", f"limit=5\n{ASCII_LINES}".encode() + bytes(512))
    for name in ("a.tar", "late.bin"):
        before = Path(name).read_bytes()
        result = desk.use("edit", path=name, old_text="limit=5", new_text="limit=50", replace_all=True)
        assert not result.ok and "binary" in result.text and Path(name).read_bytes() == before
    assert "is binary" in desk.use("read_file", path="a.tar").text
    assert not desk.use("write_file", path="a.tar", content="x", append=True).ok
    assert desk.use("write_file", path="late.bin", content="x", append=True).ok


def test_a_character_with_two_codes_keeps_the_one_that_it_has(desk):
    twice = b"\xfb\xfc\xee\xe0"
    file = desk.write("a.txt", twice + f"{JAPANESE}\nx=1 ".encode("cp932") + twice)
    assert desk.use("edit", path="a.txt", old_text="x=1", new_text="x=設定").ok
    assert file.read_bytes() == twice + f"{JAPANESE}\nx=設定 ".encode("cp932") + twice


def test_one_stray_byte_leaves_a_file_utf_8(desk):
    file = desk.write("a.txt", content := f"{CHINESE}\n".encode() + b"\xe9\n")
    assert desk.use("read_file", path="a.txt").text.startswith(f"{CHINESE}\n\ufffd\n[")
    desk.use("write_file", path="a.txt", content="→\n", append=True)
    assert file.read_bytes() == content + "→\n".encode()


def test_the_first_byte_that_tells_may_come_late(desk, grep):
    file = desk.write("a.txt", f"{ASCII_LINES}{CHINESE}\n".encode("gbk"))
    assert desk.use("read_file", path="a.txt", offset=30_001).text.startswith(CHINESE)
    assert grep("报表").startswith(f"a.txt:30001:{CHINESE}\n[")
    desk.use("write_file", path="a.txt", content="完", append=True)
    assert file.read_bytes() == f"{ASCII_LINES}{CHINESE}\n完".encode("gbk")


def test_an_early_stray_byte_hides_no_later_match(desk, grep):
    desk.write("a.log", b"caf\xe9\n" + f"{ASCII_LINES}{CHINESE}\n".encode())
    assert grep("报表").startswith(f"a.log:30002:{CHINESE}")


def test_nothing_is_appended_to_a_binary_file(desk):
    file = desk.write("a.bin", bytes(range(256)))
    assert "binary" in desk.use("write_file", path="a.bin", content="x", append=True).text
    assert file.read_bytes() == bytes(range(256))


def test_a_search_goes_over_mixed_encodings(desk, grep):
    for codec in ("gbk", "utf-16", "utf-16-be", "utf-8"):
        desk.write(f"{codec}.txt", f"first line\nERROR {CHINESE} end\n".encode(codec))
    desk.write("french.txt", FRENCH.encode("latin-1"))
    rows = [f"{codec}.txt:2:ERROR {CHINESE} end" for codec in ("gbk", "utf-16-be", "utf-16", "utf-8")]
    for pattern in ("报表", "ERROR", "ERROR.*end$"):
        *found, remark = grep(pattern).split("\n")
        assert found == rows and "gbk.txt: GB18030" in remark
    assert grep("CAFÉ", ignore_case=True, context=1).startswith(f"french.txt:1:{FRENCH}\n[")
    assert "french.txt: Windows-1252" in grep("über") and "french" not in grep("absent")
    assert "gbk" not in grep("报表", {"deny": ["read_file(gbk.txt)"]})


@pytest.mark.parametrize(("line", "codec", "bom", "name"), SAMPLES)
def test_logs_are_searched_in_their_own_encoding(desk, line, codec, bom, name):
    desk.write("app.log.1.gz", gzip.compress(bom + f"all is fine\nERROR {line}\n".encode(codec)))
    assert f"app.log.1.gz:2: ERROR {line}" in desk.use("search_logs", OPS, pattern=line[3:7]).text


@pytest.mark.parametrize(
    ("start", "number"),
    [
        pytest.param(bytes(600_000), 1, id="truncated"),
        pytest.param(b"fine\n" * 3 + bytes(512), 4, id="early"),
        pytest.param(b"all is fine\n" * 3 + bytes(1), 4, id="only one"),
        pytest.param(ASCII_LINES.encode() + bytes(4_096) + b"\n", 30_002, id="late"),
    ],
)
def test_a_log_with_a_run_of_nuls_is_still_text(desk, grep, start, number):
    desk.write("app.log", start + b"ERROR shard lost\n")
    assert grep("^ERROR") == grep("shard", path="app.log") == f"app.log:{number}:ERROR shard lost"
    assert f"app.log:{number}: ERROR shard lost" in desk.use("search_logs", OPS, pattern="shard").text
    lines = desk.use("read_file", path="app.log", offset=number).text.split("\n")
    assert (lines[0], lines[-1]) == ("ERROR shard lost", "[Runs of NULs are left out.]")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"start\n\0\0\0ERROR x\n", id="short"),
        pytest.param(b"ERROR x\n\0" * 500, id="one after each line"),
        pytest.param(b"fine\n" * 50 + bytes(4_096) + bytes(range(256)) * 16 + b"\nERROR x\n", id="garbage"),
        pytest.param(b"ERROR x\n" + "all is fine\n".encode("utf-16-le"), id="before UTF-16"),
        pytest.param(b"fine\n" + "ERROR x\n".encode("utf-16-le"), id="in UTF-16"),
        pytest.param(ASCII_LINES.encode() + "ERROR x\n".encode("utf-16-le"), id="in late UTF-16"),
    ],
)
def test_a_file_whose_bytes_match_is_named(desk, grep, content):
    desk.write("logs/app.log", content)
    for pattern in ("ERROR", "ERROR(?= x)"):
        assert grep(pattern).startswith("[Binary file matches: logs/app.log. ")
    assert grep("absent").startswith("[No match")
    assert grep("ERROR", {"deny": ["read_file(logs/app.log)"]}).startswith("[No match")


@pytest.mark.needs("rg")
def test_images_are_not_decoded_for_a_search(desk, monkeypatch):
    desk.write("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10" + bytes(range(256)) * 9)
    desk.write("a.txt", "needle\n")
    monkeypatch.delattr("enki_tui.tools.search.TextStream")
    assert desk.use("grep", pattern="needle").text == "a.txt:1:needle"


@pytest.mark.needs("rg")
@pytest.mark.parametrize("pattern", [r"\Qfoo.bar\E", "(?U)fo+"])
def test_a_pattern_that_only_ripgrep_knows_works_beside_a_legacy_file(desk, pattern):
    desk.write("a.txt", "foo.bar\n")
    desk.write("b.txt", b"caf\xe9 foo.bar\n")
    *found, remark = desk.use("grep", pattern=pattern).text.split("\n")
    assert found == ["a.txt:1:foo.bar", "b.txt:1:caf\ufffd foo.bar"] and remark.endswith(": b.txt.]")


def test_matches_on_both_sides_of_the_nuls_come_once_each(desk, grep):
    desk.write("app.log", b"ERROR one\n" + ASCII_LINES.encode() + b"cut" + bytes(99) + b"ERROR two\n")
    assert grep("ERROR") == grep("ERROR", path="app.log") == "app.log:1:ERROR one\napp.log:30002:cut ERROR two"


@pytest.mark.parametrize(("line", "codec", "bom", "name"), SAMPLES)
@pytest.mark.parametrize("flags", [("-c", "look"), ("--cli",)])
def test_piped_input_is_decoded(desk, server, flags, line, codec, bom, name):
    with desk.write(desk.outside / "input", bom + f"first line\n{line}\n".encode(codec)).open("rb") as piped:
        done = desk.run(*flags, stdin=piped)
    assert line in server.requests[-1].text and (bom or name in done.stdout + done.stderr)


def test_instructions_and_commands_are_decoded(desk, server):
    desk.write("AGENTS.md", FRENCH.encode("latin-1"))
    desk.write_own("commands/sales.md", CHINESE.encode("gbk"))
    done = desk.run("-c", "/sales")
    assert FRENCH in server.requests[-1].text and CHINESE in server.requests[-1].text
    assert "AGENTS.md is assumed to be Windows-1252" in done.stderr


class TestNamesThatLookAlike:
    STORED = unicodedata.normalize("NFD", "résumés/café 9.41\u202fAM.txt")
    TYPED = "résumés/café 9.41 AM.txt"

    def test_they_find_their_file_and_make_no_twin(self, desk):
        file = desk.write(self.STORED, "old")
        assert desk.use("read_file", path=self.TYPED).text == "old"
        desk.use("write_file", path=self.TYPED, content="new")
        desk.use("write_file", path="résumés/other.txt", content="other")
        assert file.read_text() == "new" and len(os.listdir()) == 1 and len(os.listdir(file.parent)) == 2

    @pytest.mark.parametrize("glob", ["café*", "*1 AM.txt", "résumés/**", "*.txt !*-AM.txt"])
    def test_a_glob_fits_them(self, desk, grep, glob):
        desk.write(self.STORED, "needle")
        desk.write("cafe 1-AM.txt", "needle")
        assert grep("needle", glob="!café*") == "cafe 1-AM.txt:1:needle"
        (listed,) = desk.use("list_dir", glob=glob).text.split("\n")
        assert "9.41" in listed and grep("needle", glob=glob) == f"{listed}:1:needle"

    def test_the_gate_judges_the_real_file(self, desk):
        desk.write(self.STORED, "hunter2")
        assert desk.use("read_file", {"deny": [f"read_file({self.STORED})"]}, path=self.TYPED).status == "denied"
        os.symlink(desk.write(desk.outside / "secret"), "a\u00a0link")
        assert desk.use("read_file", path="a link").status == "denied"

    def test_of_several_none_is_picked(self, desk):
        desk.write("a\u00a0b", "one")
        desk.write("a\u202fb", "two")
        assert r"$'a\xc2\xa0b' or $'a\xe2\x80\xafb'" in desk.use("write_file", path="a b", content="x").text
        assert desk.use("read_file", path=r"$'a\xc2\xa0b'").text == "one" and len(os.listdir()) == 2


@pytest.mark.needs("bwrap", "localedef")
@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_a_locale_that_is_not_utf_8_breaks_nothing(desk, server, monkeypatch, flags):
    locale = "en_US.ISO-8859-1"
    if subprocess.run(["localedef", "-i", "en_US", "-f", "ISO-8859-1", desk.outside / locale]).returncode:
        pytest.skip("needs the sources of the locales")
    monkeypatch.setenv("LOCPATH", str(desk.outside))
    monkeypatch.setenv("LC_ALL", locale)
    desk.configure(hooks={"PostToolUse": [{"hooks": [{"type": "command", "command": "cat >> ../outside/钩子"}]}]})
    desk.write(os.fsdecode(b"th\xe9.txt"), "tea")
    server.script(
        call("run_command", command="echo 'a → é' > 箭头.txt; wc -m < 箭头.txt"),
        call("write_file", path="café.txt", content="→\n"),
        call("grep", pattern="→"),
        call("read_file", path="thé.txt"),
        "done →",
    )
    assert desk.run("-c", os.fsdecode(b"caf\xe9?"), *flags).stdout == "done →\n"
    command, _, found, read = (request.results[-1] for request in server.requests[1:])
    assert (command, found, read) == ("6\n[exit code 0]", "café.txt:1:→\n箭头.txt:1:a → é", "tea")
    assert "café?" in server.requests[0].text and "a → é" in (desk.outside / "钩子").read_text()
