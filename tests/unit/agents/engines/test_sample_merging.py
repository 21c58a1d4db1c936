"""Merging the parts of samples. A frame is written as its time and a letter for each column that it has."""

import numpy as np
import pytest

from offnominal.agents.engines.sample_merging import MAX_SAMPLES, SampleMerger

COLUMN_LETTERS = "abcs"  # a is a condition, and s is a slow sensor


def create_merger():
    return SampleMerger(np.array([True, True, True, False]), condition_count=1, timeout_seconds=30)


def merge_text(text, merger=None):
    """Return the released samples in the notation of `text`. A capital is another value of the column."""
    frames = [(float(word.rstrip("abcsABCS")), word.lstrip("0123456789.")) for word in text.split()]
    values = np.array(
        [[1 if name in row else 2 if name.upper() in row else np.nan for name in COLUMN_LETTERS] for _, row in frames]
    )
    times = np.array([time for time, _ in frames])
    merged = (merger or create_merger()).merge_frames(["x"] * len(times), times, values, np.isnan(values).any(1))
    return " ".join(map(format_sample, merged.times, merged.values))


def format_sample(time, values):
    letters = {1: COLUMN_LETTERS, 2: COLUMN_LETTERS.upper()}
    return f"{time:g}" + "".join(letters[value][index] for index, value in enumerate(values) if value in letters)


def test_asset_that_does_not_split_samples_waits_for_nothing():
    assert merge_text("0ab 1ac 1AC 3ab 2abc 4abcs") == "0ab 1ac 1AC 3ab 2abc 4abcs"


def test_first_split_sample_is_released_again_when_it_is_whole():
    assert merge_text("0ab 0c") == "0ab 0abc"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("1ab", "", id="first part waits"),
        pytest.param("1c 1ab", "1abc", id="any order"),
        pytest.param("1ab 1ac", "1abc", id="condition in both parts"),
        pytest.param("1ab 2ab 1c 2c", "1abc 2abc", id="lagging part"),
        pytest.param("1ab 1AB 1c 1C", "1abc 1ABC", id="two samples of one time"),
        pytest.param("1ab 1ab 1c 1c", "1abc", id="repeated parts"),
        pytest.param("1a 1c", "1ac", id="missing value"),
        pytest.param("1ab 2abcs", "2abcs", id="complete frame"),
        pytest.param("1abc", "1abc", id="slow sensor"),
        pytest.param("1ab 7ab 7c", "1ab 7abc", id="lost part"),
        pytest.param("1ab 2ab 32ab 33ab", "1ab 2ab 32ab 33ab", id="source that stops"),
    ],
)
def test_releases_of_asset_that_splits_samples(text, expected):
    merger = create_merger()
    merge_text("0ab 0c", merger)
    assert merge_text(text, merger) == expected


def test_sample_beyond_the_limit_releases_those_that_wait():
    merger = create_merger()
    merge_text("0ab 0c", merger)
    words = [f"{1 + index / 100:g}ab" for index in range(MAX_SAMPLES + 1)]
    assert merge_text(" ".join(words[:-1]), merger) == ""
    assert merge_text(words[-1], merger).split() == words
