import pytest

from enki_tui.config.shell_syntax import split


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("git  status", ["git status"]),
        ("cd a && make -j4 || echo no; ls | wc -l", ["cd a", "make -j4", "echo no", "ls", "wc -l"]),
        ("a | b | c\nd e\n", ["a", "b", "c", "d e"]),
        ("git commit -m 'a; b && $(c)'", ["git commit -m 'a; b && $(c)'"]),
        ('echo "修复 | it"', ['echo "修复 | it"']),
    ],
)
def test_a_plain_command_falls_into_its_parts(command, parts):
    assert split(command).is_plain and list(split(command).written) == parts


@pytest.mark.parametrize(
    "command",
    [
        *("echo $(id)", "echo `id`", 'echo "$(id)"', "echo $HOME", "echo $((1+1))", "echo $'\\x41'", "diff <(a) b"),
        *("echo a > b", "echo a 2>&1", "cat < a", "cat <<E\na\nE", "cat <<< a"),
        *("A=1 echo", "export A=1", "echo a &", "(echo a)", "{ echo a; }", "if a; then b; fi", "f() { a; }"),
        *("echo \\'$(id)\\'", "echo a\\\nb", "echo a\rb", "echo 'open", "echo a &&", "# echo", " "),
    ],
)
def test_what_cannot_be_read_off_the_text_is_not_plain(command):
    assert not split(command).is_plain


def test_words_are_unquoted_and_include_those_of_inner_scripts():
    parts = split("""A=x.sh bash -c 'cd "my dir";"rm" a' < in.txt > out.txt""")
    assert parts.words[1:] == (("cd", "my dir"), ("rm", "a")) and sorted(parts.inputs) == ["in.txt", "x.sh"]


def test_deep_nesting_is_no_trouble():
    assert ("rm", "a") in split("echo " + "$(" * 3000 + "rm a" + ")" * 3000).words
