"""An analyst's review file, and the indications that it changes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from offnominal.agents.ultrasonics.overrides import Override
from offnominal.agents.ultrasonics.results import Classification, Indication
from offnominal.daemon.tables import Table
from offnominal.daemon.ultrasonics.scans import Scan
from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.surface import AnalystLabel

MIN_DEPTH_CHANGE_UM = 2.0


class IndicationChange(NamedTuple):
    """An indication that a review added (`old` is None), removed (`new` is None), reclassified or resized."""

    line: int
    position: int
    old: Indication | None
    new: Indication | None
    override: Override | None
    """The region that applies at `line` and `position`."""


def read_review(path: Path, scan: Scan) -> list[Override]:
    """Return the regions in the table at `path`, or raise `InputFileError` if a row is invalid or outside `scan`."""
    table = Table(path).read_single_batch()
    setup = scan.header.setup

    def read_indices(column: str, count: int) -> Array:
        has_separator = table.get_text(column).str.contains(r"^\d+[.,]\d{3}$").fill_null(False)
        table.raise_for_invalid_cells(column, has_separator, "has a separator; write the index with digits only")
        values = table.parse_numbers(column)
        table.raise_for_invalid_cells(
            column, pl.Series(~np.isin(values, np.arange(count))), f"is not an integer from 0 to {count - 1}"
        )
        return values.astype(int)

    first_lines = read_indices("first_line", scan.line_count)
    last_lines = read_indices("last_line", scan.line_count)
    first_positions = read_indices("first_position", setup.ascans_per_line)
    last_positions = read_indices("last_position", setup.ascans_per_line)
    table.raise_for_invalid_cells("last_line", pl.Series(last_lines < first_lines), "is less than first_line")
    if not setup.is_helical:
        table.raise_for_invalid_cells(
            "last_position", pl.Series(last_positions < first_positions), "is less than first_position"
        )
    labels = table.get_text("mark").str.to_uppercase().fill_null("")
    table.raise_for_invalid_cells("mark", ~labels.is_in(["NOMINAL", "ANOMALOUS"]), "is neither nominal nor anomalous")
    analysts = table.get_text("by")
    table.raise_for_invalid_cells("by", analysts.is_null(), "does not name the analyst who marked the region")
    has_notes = "note" in map(str.casefold, table.names)
    notes = table.get_text("note").fill_null("").to_list() if has_notes else [""] * len(table)
    return [
        Override(
            first_line=int(first_lines[row]),
            last_line=int(last_lines[row]),
            first_position=int(first_positions[row]),
            last_position=int(last_positions[row]),
            label=AnalystLabel[labels[row]],
            analyst=analysts[row],
            note=notes[row],
        )
        for row in range(len(table))
    ]


def _is_same_indication(first: Indication, second: Indication, ascans_per_line: int) -> bool:
    """Return whether the depths do not differ in sign, and the point of one could lie within the other."""
    position_distance = abs(first.position - second.position)
    position_distance = min(position_distance, ascans_per_line - position_distance)
    return (
        abs(first.line - second.line) < max(first.lines, second.lines)
        and position_distance < max(first.positions, second.positions)
        and (first.depth_um or 0) * (second.depth_um or 0) >= 0
    )


def _match_indications(
    old_indications: Sequence[Indication], new_indications: Sequence[Indication], ascans_per_line: int
) -> Iterator[tuple[Indication | None, Indication | None]]:
    """Yield each indication that is not in both sequences, paired with its counterpart or with None."""
    unchanged = set(old_indications) & set(new_indications)
    unmatched = [new for new in new_indications if new not in unchanged]
    for old in old_indications:
        if old not in unchanged:
            matches = (index for index, new in enumerate(unmatched) if _is_same_indication(old, new, ascans_per_line))
            index = next(matches, None)
            yield old, None if index is None else unmatched.pop(index)
    for new in unmatched:
        yield None, new


def _has_call_changed(old: Indication | None, new: Indication | None) -> bool:
    if all(item is None or item.classification == Classification.BELOW_LIMIT for item in (old, new)):
        return False
    if old is None or new is None or old.classification != new.classification:
        return True
    return abs((old.depth_um or 0) - (new.depth_um or 0)) >= MIN_DEPTH_CHANGE_UM


def find_indication_changes(
    old_indications: Sequence[Indication],
    new_indications: Sequence[Indication],
    overrides: Sequence[Override],
    ascans_per_line: int,
) -> Iterator[IndicationChange]:
    """Yield each indication that appeared, disappeared, was reclassified, or changed by `MIN_DEPTH_CHANGE_UM` or more.

    One that is below the reporting limit before and after is omitted.

    Args:
        old_indications: The indications without the review.
        new_indications: The indications with it.
        overrides: The regions of the review.
        ascans_per_line: The number of positions in a line.
    """
    for old, new in _match_indications(old_indications, new_indications, ascans_per_line):
        if _has_call_changed(old, new) and (indication := old or new):
            point = (np.array(indication.line), np.array(indication.position))
            override = next((override for override in reversed(overrides) if override.contains_points(*point)), None)
            yield IndicationChange(indication.line, indication.position, old, new, override)
