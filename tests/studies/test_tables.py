import sys

import pytest

from covey.core.tables import format_table, screen_width

HEADER = ["task", "arm", "verdict"]
ROWS = [
    ["mpe/simple_spread_v3", "feed-forward fingerprint", "cannot tell them apart with these seeds"],
    ["games/climbing", "iac", "iac is higher"],
]


@pytest.mark.parametrize("width", [20, 40, 44, 60, 80, 200])
def test_a_table_fits_with_every_word_whole(width):
    lines = format_table(HEADER, ROWS, width)
    assert max(map(len, lines)) <= width
    assert set(" ".join(ROWS[0] + ROWS[1]).split()) <= set(" ".join(lines).split())


def test_columns_line_up():
    assert format_table(["a", "b"], [["名前", "one two"], ["x", ""]], 11) == [
        "a     b",
        "-----------",
        "名前  one",
        "      two",
        "x",
    ]


def test_only_a_terminal_limits_the_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    assert screen_width() > 1000
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert screen_width() == 50
