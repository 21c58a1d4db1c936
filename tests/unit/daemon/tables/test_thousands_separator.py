"""In a semicolon-separated table, a point can be a decimal separator or a thousands separator."""

import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.models.errors import InvalidInputError
from tests.support.factories import read_table_frames


def read_rpm(directory, rows):
    path = directory / "table.csv"
    path.write_text("\n".join(["rpm;mach", *rows]))
    return read_table_frames(path, Columns(None, None, [], ["rpm"])).values.ravel().tolist()


@pytest.mark.parametrize("rows", [["1.234;0,5", "2.345;1"], ["950;1", "1.234;1"]])
def test_ambiguous_point_is_rejected(tmp_path, rows):
    with pytest.raises(InvalidInputError, match=r"'1\.234' in column 'rpm' may have a thousands separator"):
        read_rpm(tmp_path, rows)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1.234;1", "2.345;1"], [1.234, 2.345]),
        (["1.234;0,5", "0.5;1", "2;1"], [1.234, 0.5, 2]),
        (["1,234;1", "950;1"], [1.234, 950]),
    ],
)
def test_unambiguous_separator_is_decimal(tmp_path, rows, expected):
    assert read_rpm(tmp_path, rows) == expected
