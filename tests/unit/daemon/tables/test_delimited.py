"""White space as the separator, long preambles, cells that have no name, and tables that have no header."""

import re

import polars as pl
import pytest

from offnominal.agents.engines.frames import Columns
from offnominal.models.errors import InputFileError
from tests.support.factories import read_table_frames
from tests.unit.daemon.tables.samples import (
    BODY,
    COLUMNS,
    CSV,
    DATETIMES,
    HEADER,
    REFERENCE,
    assert_reference_frames,
    write_file,
)

FILLED = REFERENCE.write_csv(null_value="NA")
SPACED = FILLED.replace(",", " ")
SPACED_BODY = SPACED.split("\n", 1)[1]
DATED = REFERENCE.with_columns(time=pl.Series(DATETIMES).dt.strftime("%F %T"))
PREAMBLES = {
    "settings": "".join(f"Channel {number} gain,{number}.5\n" for number in range(700)),
    "sentences": "The logger was checked, and its clock was set; see the site log for the rest\n" * 300,
    "channel list": "".join(f"Channel,c{number},Unit,K,Range,low,Type,analog\n" for number in range(300)),
    "comments": "".join(f"# note n{number} about it\n" for number in range(300)),
}
LAYOUTS = {
    "spaces": SPACED,
    "aligned": "".join("".join(f"{cell:>12}" for cell in line.split()) + " \n" for line in SPACED.splitlines()),
    "spaces and decimal commas": SPACED.replace(".", ","),
    "spaces and quotes": re.sub(r"(\S+)", r'"\1"', SPACED),
    "spaces and comments": "# " + SPACED.replace("802.0\n", "802.0\n# restarted at 3 by the operator on duty\n"),
    "spaces and a unit row": SPACED.replace("egt\n", "egt\ns - - rpm K\n"),
    "space within the time": DATED.write_csv(null_value="NA").replace(",", " "),
    "names with spaces": CSV.replace("egt\n", "egt,a very long note with many more words than the table has\n"),
    "unnamed codes": HEADER + "\n" + BODY.replace("\n", ",0x00,0x1F\n"),
    "unnamed numbers": HEADER + "\n" + BODY.replace("\n", ",0,12.5\n"),
    "unnamed cells after spaces": SPACED.replace("\n", " 7 8\n").replace("egt 7 8", "egt"),
    **{f"{name} above commas": preamble + CSV for name, preamble in PREAMBLES.items()},
    **{f"{name} above spaces": preamble + SPACED for name, preamble in PREAMBLES.items()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_reference_frames(tmp_path, layout):
    assert_reference_frames(write_file(tmp_path, LAYOUTS[layout]))


def test_remark_after_one_row_is_ignored(tmp_path):
    assert_reference_frames(write_file(tmp_path, CSV.replace("803.5", "803.5,checked")))


def test_date_and_clock_with_a_name_each_are_two_columns(tmp_path):
    path = write_file(tmp_path, "date clock x\n1970-01-02 00:00:01 1.5\n")
    assert read_table_frames(path, Columns("date,clock", None, [], ["x"])).times.tolist() == [86_401]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,5,2,25\n2,5,3,75\n", "decimal commas.*--columns"),
        ('"a" "b"\n"1" 0.5 7.5\n"2" 0.25 8.5\n', "row number.*--columns"),
        ("a,b,note\n1.5,2.5,x\n1,5,2.5,y\n1.5,2.5,z\n", "line 3 has more cells"),
    ],
    ids=["decimal commas", "row names of R", "stray comma before a text column"],
)
def test_extra_cell_that_may_shift_the_others_is_rejected(tmp_path, content, message):
    with pytest.raises(InputFileError, match=message):
        read_table_frames(write_file(tmp_path, content), Columns(None, None, [], ["a", "b"]))


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        SPACED_BODY.replace("\n", "  \n"),
        BODY.replace(",", ";").replace(".", ","),
        "Cell 4\n\n" + BODY,
        CSV.upper(),
    ],
    ids=["commas", "spaces", "semicolons", "title", "replaced header"],
)
def test_columns_option_names_the_columns(tmp_path, content):
    assert_reference_frames(write_file(tmp_path, content.replace(",B,", ",b,")), columns=HEADER)


@pytest.mark.parametrize("names", ["time,engine,mach,rpm", HEADER + ",extra"])
def test_columns_option_needs_a_name_for_each_cell(tmp_path, names):
    with pytest.raises(InputFileError, match=r"--columns has . names, but the rows have 5 cells"):
        read_table_frames(write_file(tmp_path, SPACED_BODY), COLUMNS, columns=names)


@pytest.mark.parametrize("content", [SPACED_BODY, "1 2 3\n4 5 6\n"], ids=["decimals", "integers"])
def test_table_without_a_header_error_names_the_option(tmp_path, content):
    with pytest.raises(InputFileError, match="--columns"):
        read_table_frames(write_file(tmp_path, content), COLUMNS)


def test_cmapss_file_is_read_as_published(reference_directory):
    names = ["unit", "cycle", "op1", "op2", "op3", *(f"s{number}" for number in range(1, 22))]
    path = reference_directory / "data/cmapss/train_FD001.txt.gz"
    frames = read_table_frames(path, Columns("cycle", "unit", ["op1"], ["s21"]), columns=names)
    assert len(frames.times) == 20_631
    assert len(set(frames.assets)) == 100
    assert frames.values[0].tolist() == [-0.0007, 23.419]
