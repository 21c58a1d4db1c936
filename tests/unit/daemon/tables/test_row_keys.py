"""Local times, against the standard library's conversion from UTC."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from offnominal.agents.engines.folds import create_fold_state, resolve_folds
from offnominal.agents.engines.frames import Columns
from offnominal.agents.timestamps import TimeParser
from offnominal.daemon.tables import FrameReader, open_table, read_frames
from offnominal.models.errors import InputFileError, InvalidInputError

COLUMNS = Columns("t", "unit", [], ["x"])
BERLIN = "Europe/Berlin"
PATTERN = "%Y-%m-%d %H:%M:%S"
TRANSITIONS = {
    BERLIN: datetime(2026, 10, 25, 1, tzinfo=UTC),
    "America/Los_Angeles": datetime(2026, 11, 1, 9, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2026, 4, 4, 15, tzinfo=UTC),  # by half an hour
    "Europe/Dublin": datetime(2026, 3, 29, 1, tzinfo=UTC),  # forward
}


def list_times(zone=BERLIN, step=600):
    return (TRANSITIONS[zone].timestamp() + np.arange(-3 * 3600, 3 * 3600, step)).tolist()


def format_times(times, zone=BERLIN, pattern=PATTERN):
    return [datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(pattern) for time in times]


def build_rows(cells, assets="a"):
    return pl.DataFrame({"t": cells, "unit": assets, "x": 1.0})


def read_times(rows, **options):
    return read_frames([open_table(rows, **options)], COLUMNS).times.tolist()


@pytest.mark.parametrize("zone", TRANSITIONS)
@pytest.mark.parametrize("pattern", [PATTERN, "%d.%m.%Y %H:%M", "%a %b %e %H:%M:%S %Y", "%a %b %d %H:%M:%S %Z %Y"])
def test_table_and_frames_give_the_true_times(zone, pattern):
    expected = list_times(zone)
    cells = format_times(expected, zone, pattern)
    assert read_times(build_rows(cells), timezone=zone) == expected
    times, folds = np.array([TimeParser(zone).parse_value(cell) for cell in cells]).T.copy()
    assert resolve_folds(create_fold_state(1), np.zeros(len(cells), int), times, folds).tolist() == expected


@pytest.mark.parametrize(
    "expected",
    [
        list_times(step=1800),
        list_times(step=3600),
        np.repeat(list_times(step=3600), 2).tolist(),
        np.array(list_times(step=60))[1:-1].reshape(-1, 2)[:, ::-1].ravel().tolist(),
        list_times(step=60)[::-1],
    ],
    ids=["half-hourly", "hourly", "hourly in two rows", "swapped pairs", "newest first"],
)
def test_repeated_hour_is_resolved(expected):
    assert read_times(build_rows(format_times(expected)), timezone=BERLIN) == expected


def test_each_asset_is_resolved_from_its_own_times_across_batches():
    pairs = zip(list_times()[4:], list_times(), strict=False)  # asset b lags by 40 minutes
    expected = [time for pair in pairs for time in pair]
    rows = build_rows(format_times(expected), ["a", "b"] * (len(expected) // 2))
    reader = FrameReader(COLUMNS)
    batches = [reader.read_frames([open_table(part, timezone=BERLIN)]) for part in rows.iter_slices(7)]
    assert np.concatenate([frames.times for frames in batches]).tolist() == expected


def test_long_form_keeps_both_occurrences():
    rows = build_rows(format_times(list_times())).with_columns(y=2.0).unpivot(index=["t", "unit"])
    assert read_times(rows, timezone=BERLIN, tag="variable", value="value") == list_times()


@pytest.mark.parametrize("pattern", ["%Z %Y%m%d%H%M", "%Y%m%d%H%M", "%Y-%m-%d %H:%M %z"])
def test_time_format_is_combined_with_the_zone(pattern):
    cells = format_times(list_times(), pattern=pattern)
    assert read_times(build_rows(cells), timezone=BERLIN, time_format=pattern) == list_times()


@pytest.mark.parametrize("is_aware", [False, True])
@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas], ids=["pandas", "polars"])
def test_zone_applies_only_to_naive_datetimes(convert, is_aware):
    moments = pd.Series(pd.to_datetime(list_times(), unit="s", utc=True)).dt.tz_convert(BERLIN)
    rows = pd.DataFrame({"t": moments if is_aware else moments.dt.tz_localize(None), "unit": 1, "x": 1.0})
    assert read_times(convert(rows), timezone=BERLIN) == list_times()


@pytest.mark.parametrize("cell", ["1800000000", "2027-01-15T08:00:00z", "2027-01-15 08:00 UTC", "2027-01-15 03:00-05"])
def test_zone_does_not_move_an_absolute_time(cell):
    assert read_times(build_rows([cell]), timezone=BERLIN) == [1_800_000_000]
    assert TimeParser(BERLIN).parse_value(cell) == (1_800_000_000, 0)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (format_times(list_times()), {}, "row 18: '2026-10-25 02:00:00'.* repeats an hour.*--timezone"),
        (["2026-07-01 08:00 PDT"], {}, "has the zone PDT.*--timezone"),
        (["2026-07-01 08:00 PDT"], {"time_format": "%Y-%m-%d %H:%M %Z"}, "has the zone PDT.*--timezone"),
        (["2026-07-01 08:00 PDT"], {"timezone": BERLIN}, "Europe/Berlin is then in CEST"),
        (["2026-03-29 02:30"], {"timezone": BERLIN}, "does not exist in Europe/Berlin"),
    ],
    ids=["repeated hour", "abbreviation", "%Z", "other zone", "skipped hour"],
)
def test_unresolved_local_time_error_names_the_cause(cells, options, message):
    with pytest.raises(InputFileError, match=message):
        read_times(build_rows(cells), **options)


def test_step_back_on_an_ordinary_day_needs_no_zone():
    assert read_times(build_rows(["1970-01-06 00:59", "1970-01-06 00:00"])) == [435_540, 432_000]


def test_unknown_zone_error_suggests_one():
    with pytest.raises(InvalidInputError, match="such as America/Los_Angeles"):
        open_table("table.csv", timezone="America/Los Angeles")
