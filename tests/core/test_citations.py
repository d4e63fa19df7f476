import pytest

from enki_tui.core.citations import CITATION, cited_at, cited_in


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("[E12] [E13, 14] [E15–E16] [E17, 18, and 19]", [12, 13, 14, 15, 16, 17, 18, 19]),
        ("[E999, line 4] [E998: the log] [E997 lines 4-7] [E996:12]", [999, 998, 997, 996]),
        ("[E998 and E997] [E1 E2] [E3/E4] [E5 vs. E6]", [998, 997, 1, 2, 3, 4, 5, 6]),
        ("[E12, line 4; E15, at 10:00] [E16, 503 errors]", [12, 15, 16]),
        ("[see E12] [Evidence: E13] [E14, see also E15]", [12, 13, 14, 15]),
        ("[E 12] [e13] 【E14】 [E15和E16，第4行] \\[E17\\]", [12, 13, 14, 15, 16, 17]),
        ("[E12: E11000 duplicate key] [E13: sent [key] twice]", [12, 13]),
        ("(E501) E501 [E2E tests] [e1, e2] rows[e12] [E 260301 10:00:00 web] [E1.5] [ERROR 12] [E12", []),
    ],
)
def test_ids_are_found_however_a_citation_is_worded(text, ids):
    assert cited_in(text) == ids


def test_a_click_on_a_remark_opens_the_nearest_id():
    line = "so [E12, line 4; E15] 7"
    assert [cited_at(line, line.index(part)) for part in ("so", "line", "E15", "7")] == [None, 12, 15, None]


def test_the_pattern_can_be_part_of_another():
    assert not CITATION.groups
