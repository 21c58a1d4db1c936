"""Analysts' regions as a grid of labels."""

from offnominal.agents.ultrasonics.overrides import Override, build_label_grid
from offnominal.models.ultrasonics.surface import AnalystLabel


def test_region_wraps_around_the_seam():
    labels = build_label_grid([Override(6, 9, 3, 0, AnalystLabel.NOMINAL, "QA")], 5, 2, 4)
    assert labels.tolist() == [[0, 0, 0, 0], [1, 0, 0, 1]]


def test_later_override_takes_precedence():
    overrides = [Override(0, 0, 0, 2, AnalystLabel.NOMINAL, "QA"), Override(0, 0, 2, 3, AnalystLabel.ANOMALOUS, "QC")]
    assert build_label_grid(overrides, 0, 1, 4).tolist() == [[1, 1, 2, 2]]
