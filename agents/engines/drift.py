"""Detecting that a model has stopped fitting the fleet.

One engine that leaves its baseline has a fault. When most of them do, the model is the likelier cause. ADWIN (Bifet
and Gavalda, "Learning from Time-Changing Data with Adaptive Windowing", 2007) detects changes in the fraction of
assets that are off their baselines. The state is per worker and is not checkpointed: score messages rebuild it.
"""

import threading
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakSet

from river.drift import ADWIN

OFF_BASELINE_LEVEL = 0.6
MIN_ASSETS = 3
DRIFT_FRACTION = 0.5
MIN_WINDOW_SAMPLES = 32


class PartitionAssets:
    """The assets of one partition that count towards drift."""

    def __init__(self) -> None:
        self.scored: set[str] = set()
        self.off_baseline: set[str] = set()

    def record_message(self, score_message: Mapping[str, Any]) -> None:
        """Set an asset's status from its `score_message`. An asset that is learning its baseline does not count."""
        asset = score_message["asset"]
        self.remove_asset(asset)
        if not score_message["learning"]:
            self.scored.add(asset)
            if score_message["level"] >= OFF_BASELINE_LEVEL:
                self.off_baseline.add(asset)

    def remove_asset(self, asset: str) -> None:
        """Stop counting `asset` until its next score message."""
        self.scored.discard(asset)
        self.off_baseline.discard(asset)


class ModelDriftDetector:
    """The drift status of one model, which the handlers of all of a worker's partitions share."""

    def __init__(self) -> None:
        self._partitions = WeakSet[PartitionAssets]()
        self._adwin = ADWIN()
        self._is_majority_off = False
        self._lock = threading.Lock()

    @property
    def drifted(self) -> bool:
        """Whether most assets have been off their baselines since the latest change."""
        with self._lock:
            return self._is_majority_off and sum(len(assets.scored) for assets in self._partitions) >= MIN_ASSETS

    def register_partition(self) -> PartitionAssets:
        """Return an empty set of assets. It is weakly referenced, so it stops counting when its handler is dropped."""
        assets = PartitionAssets()
        with self._lock:
            self._partitions.add(assets)
        return assets

    def update_partition(self, assets: PartitionAssets, score_messages: Iterable[Mapping[str, Any]]) -> None:
        """Apply `score_messages` to `assets`, from `register_partition`. Each message gives ADWIN one sample."""
        with self._lock:
            others = [other for other in self._partitions if other is not assets]
            other_count = sum(len(other.scored) for other in others)
            other_off_count = sum(len(other.off_baseline) for other in others)
            for message in score_messages:
                assets.record_message(message)
                asset_count = other_count + len(assets.scored)
                if asset_count < MIN_ASSETS:
                    self._reset_window()
                elif not message["learning"]:
                    self._add_sample((other_off_count + len(assets.off_baseline)) / asset_count)

    def _reset_window(self) -> None:
        if self._adwin.width:
            self._adwin = ADWIN()
            self._is_majority_off = False

    def _add_sample(self, off_fraction: float) -> None:
        """Re-evaluate the status when ADWIN detects a change, and each time its window doubles.

        ADWIN cannot detect a change that precedes its window or lies at its very start, as when a model never fitted.
        Drift needs a majority both in the window's mean and in the latest sample.
        """
        self._adwin.update(off_fraction)
        width = int(self._adwin.width)
        has_doubled = width >= MIN_WINDOW_SAMPLES and width.bit_count() == 1
        if self._adwin.drift_detected or has_doubled:
            self._is_majority_off = min(self._adwin.estimation, off_fraction) > DRIFT_FRACTION
