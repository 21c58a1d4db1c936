"""The header is found among titles, comments and unit rows."""

import pytest

from offnominal.daemon.tables.header_detection import deduplicate_names, detect_header
from tests.unit.daemon.tables.samples import BODY, CSV, HEADER, assert_reference_frames, write_file

LAYOUTS = {
    "title rows": "Test cell 4,,,,\nExported:,2027-01-13\n\n" + CSV,
    "separator declaration": "sep=;\n" + CSV.replace(",", ";"),
    "unit and type rows": f"{HEADER}\n(s),,(),(rpm),(°C)\nNUMBER,TEXT,NUMBER,NUMBER,NUMBER\n{BODY}".encode("cp1252"),
    "dashes as units": f"{HEADER}\n,,-,-,-\n{BODY}",
    "units in a comment above": "#s, name, mach, rpm, deg C\n" + CSV,
    "header in a comment": "# " + CSV,
}


@pytest.mark.usefixtures("each_batch_size")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_reference_frames(tmp_path, layout):
    assert_reference_frames(write_file(tmp_path, LAYOUTS[layout]))


def test_data_starts_below_the_unit_row():
    rows = [["Title"], ["time", "egt"], ["s", "K"], ["0.5", "801.5"], ["1.5", "802.5"]]
    assert detect_header(rows)[:2] == (["time", "egt"], 3)


def test_rows_of_decimals_have_no_header():
    assert detect_header([["0.5", "801.5"], ["1.5", "802.5"]]) is None


def test_repeated_names_get_numbered_suffixes():
    assert deduplicate_names(["a", "b", "a", "a"]) == ["a", "b", "a_duplicated_0", "a_duplicated_1"]
