import pytest

SAMPLES = {
    "a.py": ("x = (1)\n", "x = (1\n"),
    "a.jsx": ("let x = <b>{1}</b>;\n", "let x = <b>{1</b>;\n"),
    "a.ts": ("let x: number = f(<number>1);\n", "let x: number = f(1;\n"),
    "a.tsx": ("let x: T = <b/>;\n", "let x: = <b/>;\n"),
    "a.json": ('{"a": 1}\n', '{"a": 1,}\n'),
    "tsconfig.json": ('{"a": 1, // Why.\n}\n', '{"a": 1 "b": 2}\n'),
    "A.TOML": ("a = 1\n", 'a = "1\n'),
    "a.yml": ("a: !Ref b\n---\nc: ${{ d }}\n", "a: b: c\n"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_new_error_is_reported_and_the_file_is_written_all_the_same(desk, name):
    good, bad = SAMPLES[name]
    assert "syntax" not in desk.use("write_file", path=name, content=good).text
    file = desk.write(name, "\ufeff" + good.replace("\n", "\r\n"))
    result = desk.use("edit", path=name, old_text=good, new_text=bad)
    assert result.ok and "syntax error" in result.text and f"at line 1: {bad.strip()}" in result.text
    assert file.read_text("utf-8-sig") == bad
    assert "syntax" not in desk.use("edit", path=name, old_text=bad, new_text=good).text


@pytest.mark.parametrize("name", ["a.py", "a.js"])
@pytest.mark.parametrize(
    ("old", "new", "is_reported"),
    [
        ("a = 1", "a = 2\nz = 3", False),
        ("d = 4", "d = 5", False),
        ("b = = 2", "b = = 3", False),
        ("b = = 2", "b = 2", False),  # The next old error comes to light.
        ("a = 1", "a = = 1", True),
    ],
)
def test_older_errors_are_not_reported(desk, name, old, new, is_reported):
    desk.write(name, "a = 1;\n\n\n\nb = = 2;\n\n\n\nc = = 3;\n\n\n\nd = 4;\n")
    assert ("syntax error" in desk.use("edit", path=name, old_text=old, new_text=new).text) == is_reported


def test_a_patch_and_an_append_are_checked_too(desk):
    desk.write("a.py", "".join(f"x = {number}\n" for number in range(10)))
    appended = desk.use("write_file", path="a.py", content="def f(:\n", append=True)
    assert "at line 11" in appended.text
    assert appended.display["diff"] == "@@ -8,3 +8,4 @@\n x = 7\n x = 8\n x = 9\n+def f(:"
    assert "syntax" in desk.use("apply_patch", input="*** Begin Patch\n*** Add File: b.json\n+{\n*** End Patch").text


def test_the_remark_quotes_no_file_that_may_not_be_read(desk):
    desk.write("a.json", '{"token": "hunter2"}')
    assert (
        "hunter2"
        not in desk.use("write_file", {"deny": ["Read(a.json)"]}, path="a.json", content="x", append=True).text
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param("a.json", "[" * 100_000 + "]" * 100_000, id="deep"),
        ("a.py", "x = '\\d' is 1\n"),
        ("a.yaml", "{{- if .Values.on }}\na: b\n{{- end }}\n"),
        ("a.json", ""),
        ("a.tsx", 'const a = <a href="/?a=1&b=2">Q&A</a>;\nconst b = styled.div<{c: 1}>`d`;'),
        ("a.ts", "export type * from 'a';\ninterface B<in out T> {}\nlet c: import('d').E[] = [];"),
    ],
)
def test_no_false_alarm_and_no_noise(desk, recwarn, name, content):
    assert desk.use("write_file", path=name, content=content).text.endswith(f"to {name}.")
    assert not [warning for warning in recwarn if warning.filename.startswith("<")]
