"""Model drift, from synthetic score messages."""

import pytest

from offnominal.agents.engines.drift import ModelDriftDetector

ASSETS = list("abcdefgh")


def build_messages(assets, off_assets, minutes, is_learning=False):
    return minutes * [
        {"asset": asset, "level": float(asset in off_assets), "learning": is_learning} for asset in assets
    ]


@pytest.fixture
def detector():
    return ModelDriftDetector()


@pytest.fixture
def partition(detector):
    return detector.register_partition()


@pytest.mark.parametrize(("off_count", "expected"), [(0, False), (4, False), (5, True), (8, True)])
@pytest.mark.parametrize("healthy_minutes", [0, 3, 1000])
def test_drift_needs_majority_of_assets(detector, partition, healthy_minutes, off_count, expected):
    detector.update_partition(partition, build_messages(ASSETS, [], healthy_minutes))
    detector.update_partition(partition, build_messages(ASSETS, ASSETS[:off_count], 40))
    assert detector.drifted == expected


def test_brief_excursion_is_not_drift(detector, partition):
    detector.update_partition(partition, build_messages(ASSETS, [], 1000))
    for message in build_messages(ASSETS, ASSETS[:5], 1) + build_messages(ASSETS, [], 20):
        detector.update_partition(partition, [message])
        assert not detector.drifted


def test_drift_ends_when_assets_recover(detector, partition):
    detector.update_partition(partition, build_messages(ASSETS, ASSETS, 1000))
    detector.update_partition(partition, build_messages(ASSETS, [], 20))
    assert not detector.drifted


def test_learning_assets_do_not_count(detector, partition):
    detector.update_partition(partition, build_messages(ASSETS, ASSETS, 100, is_learning=True))
    assert not detector.drifted


def test_partitions_are_counted_together(detector):
    partitions = {asset: detector.register_partition() for asset in "abc"}
    for asset, partition in partitions.items():
        detector.update_partition(partition, build_messages([asset], [asset], 100))
    assert detector.drifted


def test_assets_of_dropped_partition_stop_counting(detector, partition):
    moved_partition = detector.register_partition()
    detector.update_partition(moved_partition, build_messages(ASSETS[:5], ASSETS, 100))
    detector.update_partition(partition, build_messages(ASSETS[5:], [], 100))
    assert detector.drifted
    del moved_partition
    detector.update_partition(partition, build_messages(ASSETS[5:], [], 20))
    assert not detector.drifted
