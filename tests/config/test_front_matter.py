import pytest

from enki_tui.config.front_matter import FrontMatter
from enki_tui.core.errors import ConfigError


def head(lines):
    return FrontMatter.of(f"---\n{lines}\n---\nBody\n")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: tests fail", "Use when: tests fail"),
        ("Counts the # of bugs, such as #12", "Counts the # of bugs, such as #12"),
        ("[beta] {a}: *b", "[beta] {a}: *b"),
        ('"Quoted: \\"yes\\""', 'Quoted: "yes"'),
        ('"Half" quoted', '"Half" quoted'),
        ("'It''s'", "It's"),
        (">-\n  folded\n  lines", "folded lines"),
        ("|\n  kept\n  lines", "kept\nlines"),
        ("\n  Use when: it is\n  wrapped", "Use when: it is wrapped"),
        ("no", "no"),
    ],
)
def test_prose_is_read_as_it_was_meant(written, meant):
    assert head(f"name: a\ndescription: {written}\nversion: 1").text("description") == meant


@pytest.mark.parametrize(
    "written",
    ["a b, c", "[a b, c]", '["a b", c] # why', "\n- a b\n- c", "\n  - a b # why\n  - 'c'", "\n\t- a b\n\t- c"],
)
def test_a_list_has_many_spellings(written):
    assert head(f"triggers: {written}").phrases("triggers") == ("a b", "c")


def test_names_keep_what_is_in_their_brackets():
    assert head("tools: Read, Bash(git diff:*) grep").names("tools") == ("Read", "Bash(git diff:*)", "grep")


def test_values_stay_text_and_lose_their_comments():
    found = head("version: 1.10 # next\n# a remark\nmetadata:\n  public: no\n  on: [1]")
    assert (found.value("version"), found.value("metadata")) == ("1.10", {"public": "no", "on": ["1"]})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_case_and_indentation_make_no_difference(end):
    found = FrontMatter.of(end.join(["", "--- ", "  Allowed_Tools : a", "", "  Name:b", "---", "", "x", "---", "y"]))
    assert (found.word("allowed-tools"), found.word("name"), found.body) == ("a", "b", "x\n---\ny")


def test_text_without_front_matter_is_all_body():
    assert FrontMatter.of("# Title\n---\na: b\n---\n") == FrontMatter({}, "# Title\n---\na: b\n---", False)


def test_a_flag_is_never_guessed():
    assert head("a: Yes").flag("a") and not head("a: false").flag("a") and not head("a: 1").flag("b")
    with pytest.raises(ConfigError, match="a must be true or false, not 'ture'"):
        head("a: ture").flag("a")


def test_aliases_deep_nesting_and_great_length_cost_nothing():
    assert head("a: [&x [1, 1], *x]").value("a") == "[&x [1, 1], *x]"
    assert head(f"a: {'[' * 2000}").value("a") == "[" * 2000
    with pytest.raises(ConfigError, match="longer than 32,000"):
        head("a: " + "x" * 40_000)
