"""Cells as numbers and as asset names, and the rows that are not data."""

import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.daemon.tables import Table
from offnominal.models.errors import InputFileError
from tests.support.factories import read_table_frames
from tests.unit.daemon.tables.samples import BODY, COLUMNS, CSV, HEADER, REFERENCE, assert_reference_frames, write_file

VARIANTS = {
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "semicolons and thousands": CSV.replace(",", ";").replace(".", ",").replace("12345", "12.345"),
    "tabs and decimal commas": CSV.replace(",", "\t").replace(".", ","),
    "quoted thousands": CSV.replace("12345.5", '"12,345.5"'),
    "spaced thousands and Unicode minus": CSV.replace("12345", "12\u00a0345").replace("-", "\u2212"),
    "padding and upper case": HEADER.upper().replace(",", " , ") + "\n" + BODY.replace(",", ",  "),
    "empty rows": "\n" + CSV.replace("\n", "\n,,,,\n\n"),
    "concatenated logs": CSV.replace("802.0\n", f"802.0\n# restarted\n{HEADER}\n"),
    **{
        f"missing value as {token}": REFERENCE.write_csv(null_value=token)
        for token in ("NA", "#N/A", "NaN", "null", "--", "?")
    },
}


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_reference_frames(tmp_path, variant):
    assert_reference_frames(write_file(tmp_path, VARIANTS[variant]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time;engine;mach;rpm;egt\n1;a;0,5;1.234;2\n", "line 2.*'rpm'.*--decimal"),
        ('time,engine,mach,rpm,egt\n1,a,0,"1,234",2\n', "line 2.*'rpm'.*--decimal"),
        ("Title\n\n" + CSV.replace("803.5", "8O3.5"), "line 6: '8O3.5' in column 'egt'"),
        (CSV.replace("007", ""), "line 2.*'engine' is not an asset name"),
        (CSV.replace("engine", "engines"), "no column 'engine'; did you mean 'engines'"),
    ],
    ids=["ambiguous point", "ambiguous comma", "malformed number", "empty asset", "absent column"],
)
def test_invalid_cell_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputFileError, match=message):
        read_table_frames(write_file(tmp_path, content), COLUMNS)


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"), [("1.234", "comma", 1234), ("1,234", "point", 1234), ("1,234", None, 1.234)]
)
def test_decimal_option_overrides_the_semicolon_default(tmp_path, cell, decimal, expected):
    path = write_file(tmp_path, f"time;x\n1;{cell}\n")
    assert read_table_frames(path, Columns("time", None, [], ["x"]), decimal=decimal).values.tolist() == [[expected]]


def test_text_with_commas_is_not_an_ambiguous_number(tmp_path):
    path = write_file(tmp_path, 'time,note\n1,"washed, then run"\n')
    assert not Table(path).read_first_batch().is_numeric("note")
