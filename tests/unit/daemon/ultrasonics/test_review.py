"""Review files, and the comparison of indications with and without a review."""

import numpy as np
import pytest

from offnominal.agents.ultrasonics.blocks import BlockHeader
from offnominal.agents.ultrasonics.overrides import Override
from offnominal.daemon.demo.tube import SETUP
from offnominal.daemon.ultrasonics.review import IndicationChange, find_indication_changes, read_review
from offnominal.daemon.ultrasonics.scans import Scan
from offnominal.models.errors import InputFileError
from offnominal.models.ultrasonics.surface import AnalystLabel
from tests.support.inspection_results import build_indication

HEADER = BlockHeader(asset="tube", inspection="tube", first=0, samples=32, dtype="int8", time=0, setup=SETUP)
SCAN = Scan(HEADER, np.zeros((10 * SETUP.ascans_per_line, 32), np.int8))
COLUMNS = "first_line,last_line,first_position,last_position,mark,by,note\n"


def test_row_becomes_an_override(tmp_path):
    (tmp_path / "review.csv").write_text(COLUMNS + "1,9,715,4,Anomalous,QA,weld\n")
    assert read_review(tmp_path / "review.csv", SCAN) == [Override(1, 9, 715, 4, AnalystLabel.ANOMALOUS, "QA", "weld")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,10,0,4,nominal,QA,", "not an integer from 0 to 9"),
        ('1,2,0,"1,000",nominal,QA,', "with digits only"),
        ("3,2,0,4,nominal,QA,", "less than first_line"),
        ("1,2,0,4,good,QA,", "neither nominal nor anomalous"),
        ("1,2,0,4,nominal,,", "does not name the analyst"),
    ],
)
def test_invalid_row_is_rejected(tmp_path, row, message):
    (tmp_path / "review.csv").write_text(f"{COLUMNS}{row}\n")
    with pytest.raises(InputFileError, match=message):
        read_review(tmp_path / "review.csv", SCAN)


def test_only_removed_resized_and_added_flaws_are_changes():
    override = Override(0, 1, 0, 9, AnalystLabel.NOMINAL, "QA")
    old = [build_indication(line, 5, 150) for line in (0, 10, 20, 30)]
    new = [build_indication(line, 5, depth_um) for line, depth_um in ((10, 150), (21, 151), (31, 160), (40, 120))]
    assert list(find_indication_changes(old, new, [override], 720)) == [
        IndicationChange(0, 5, old[0], None, override),
        IndicationChange(30, 5, old[3], new[2], None),
        IndicationChange(40, 5, None, new[3], None),
    ]


@pytest.mark.parametrize(
    ("old_depths_um", "new_depths_um", "is_change"),
    [([None], [], True), ([None], [150], True), ([100.5], [99.5], True), ([40], [], False), ([40], [60], False)],
    ids=["unsized_removed", "unsized_sized", "reclassified", "shallow_removed", "shallow_resized"],
)
def test_change_is_listed_unless_it_stays_below_the_limit(old_depths_um, new_depths_um, is_change):
    old = [build_indication(3, 5, depth_um) for depth_um in old_depths_um]
    new = [build_indication(3, 5, depth_um) for depth_um in new_depths_um]
    assert len(list(find_indication_changes(old, new, [], 720))) == is_change
