"""From the rows of a history to samples."""

import numpy as np
import pytest

from offnominal.daemon.demo.engines import simulate_fleet
from offnominal.daemon.engines.training_samples import Samples, build_samples
from offnominal.models.errors import InvalidInputError
from tests.support.deliveries import coarsen_clock, delay_randomly, join_frames, split_samples
from tests.support.flights import EGT, FUEL, LEVER, START

FRAMES = simulate_fleet(["a", "b", "c"], START, 600, 1, {})


def build_from_frames(frames):
    assets = np.unique(frames.assets, return_inverse=True)[1]
    return build_samples(Samples(assets, frames.times.astype(float), frames.values, np.ones(len(assets), bool)))


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param(delay_randomly(FRAMES, 100), id="out of order"),
        pytest.param(join_frames(FRAMES, FRAMES), id="sent twice"),
        pytest.param(split_samples(FRAMES, [LEVER], [FUEL, EGT], lag_seconds=1000), id="split"),
        pytest.param(coarsen_clock(FRAMES, 4), id="coarse clock"),
        pytest.param(coarsen_clock(split_samples(FRAMES, [FUEL]), 2), id="split with a coarse clock"),
    ],
)
def test_samples_are_those_of_the_clean_rows(frames):
    samples = build_from_frames(frames)
    rows = np.argsort(FRAMES.assets, kind="stable")
    np.testing.assert_array_equal(samples.times, FRAMES.times[rows])
    np.testing.assert_array_equal(samples.values, FRAMES.values[rows])


def test_label_of_one_part_counts_for_its_sample():
    values = np.array([[1, np.nan], [np.nan, 2]])
    assert build_samples(Samples(np.zeros(2, int), np.zeros(2), values, np.array([False, True]))).is_healthy == [True]


@pytest.mark.parametrize(
    "frames", [FRAMES._replace(assets=["a"] * len(FRAMES.times)), FRAMES._replace(times=0 * FRAMES.times)]
)
def test_several_assets_under_one_name_and_a_constant_time_are_rejected(frames):
    with pytest.raises(InvalidInputError, match="give --asset"):
        build_from_frames(frames)
