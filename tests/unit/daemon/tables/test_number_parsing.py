"""Decimal marks and thousands separators."""

import polars as pl
import pytest

from offnominal.daemon.tables.number_parsing import detect_decimal_marks, normalize_number_text, parse_number_text


@pytest.mark.parametrize(
    ("cells", "expected_marks"),
    [
        (["12", "1.234", "1,234"], set()),
        (["0.234"], {"point"}),
        (["1,234,567"], {"point"}),
        (["1,23"], {"comma"}),
        (["1.234,5"], {"comma"}),
        (["1.5", "1,5"], {"point", "comma"}),
    ],
)
def test_only_unambiguous_cells_show_a_decimal_mark(cells, expected_marks):
    assert detect_decimal_marks(pl.Series(cells)) == expected_marks


@pytest.mark.parametrize(
    ("cell", "mark", "expected"),
    [
        ("1.234", "point", 1.234),
        ("1.234", "comma", 1234),
        ("\u22121'234,5", "comma", -1234.5),
        ("1 234 567,5", "comma", 1_234_567.5),
        ("20270115 080000", "point", None),
        ("1,5e3", "comma", 1500),
        ("12,34", "point", None),
    ],
)
def test_cell_is_parsed_with_the_given_mark(cell, mark, expected):
    assert parse_number_text(normalize_number_text(pl.Series([cell])), mark).to_list() == [expected]
