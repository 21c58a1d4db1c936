"""Merging the parts of a sample: frames of one asset and time, each with some of the columns.

A frame that has every column passes through. So does any frame of an asset that has not been seen to split its
samples. Once it has, a sample waits until it has as many parts as earlier ones had. A part that comes after its sample
was released is merged too, and the sample is released again.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.event_time import FrameStatus
from offnominal.models.arrays import Array

MAX_SAMPLES = 64  # that are remembered for an asset that splits its samples
MAX_OVERTAKEN_SECONDS = 5.0  # a sample waits until one that is this much later has been released
NO_ROW = -1


@dataclass(eq=False, slots=True)
class Sample:
    """The merged parts with one `time`, in Unix seconds. `values` is `(n_columns,)`, with NaN for a missing value."""

    time: float
    values: Array
    part_count: int = 1
    is_waiting: bool = False

    def add_part(self, values: Array) -> None:
        """Fill the missing values from `values`. The array is replaced, so an earlier release keeps its own."""
        self.values = np.where(np.isnan(self.values), values, self.values)
        self.part_count += 1


def find_sample(samples: Iterable[Sample], time: float, values: Array) -> tuple[Sample | None, bool]:
    """Return the sample that a frame is a part of, or None, and whether the frame adds a value to it.

    That is a sample of the same `time` that none of `values` contradicts, and if possible one that they add to.
    """
    repeated = None
    for sample in samples:
        if sample.time == time and not (np.abs(sample.values - values) > 0).any():
            if (np.isnan(sample.values) > np.isnan(values)).any():
                return sample, True
            repeated = sample
    return repeated, False


@dataclass(slots=True)
class AssetSamples:
    """The latest samples of an asset that has sent a frame with a missing value, in order of arrival."""

    samples: list[Sample] = field(default_factory=list)
    expected_parts: int = 1

    def list_waiting(self) -> list[Sample]:
        """Return the samples that have not been released."""
        return [sample for sample in self.samples if sample.is_waiting]


class MergedFrames(NamedTuple):
    """The frames to score, in order, and what became of the others."""

    statuses: Array
    """For each input frame: `MERGED` or `REPEATED` if it releases no sample of its own, otherwise `SCORED`."""
    rows: Array
    """For each frame to score: the input row that completed it, or `NO_ROW` if it timed out."""
    trigger_rows: Array
    """For each frame to score: the input row that released it, which is of the same asset."""
    times: Array
    values: Array


class _Release(NamedTuple):
    row: int
    trigger_row: int
    time: float
    values: Array


class SampleMerger:
    """Merges the parts of samples. Its results do not depend on the batching.

    Args:
        is_required: `(n_columns,)`. The columns of a complete sample: all but those of slow sensors.
        condition_count: How many of the leading columns are conditions.
        timeout_seconds: A sample waits until its asset sends a frame that is this far from it in time.
    """

    def __init__(self, is_required: Array, condition_count: int, timeout_seconds: float) -> None:
        self.assets: dict[str, AssetSamples] = {}
        self._is_required = is_required
        self._condition_count = condition_count
        self._timeout_seconds = timeout_seconds

    def merge_frames(self, assets: Sequence[str], times: Array, values: Array, is_partial: Array) -> MergedFrames:
        """Return the samples that these frames release.

        Args:
            assets: The asset of each of n frames.
            times: `(n,)`, in Unix seconds.
            values: `(n, n_columns)`. A missing value is NaN.
            is_partial: `(n,)`. Whether the frame may be a part. Any other is released at once.
        """
        statuses = np.full(len(times), FrameStatus.SCORED, np.int8)
        if not self.assets and not is_partial.any():
            rows = np.arange(len(times))
            return MergedFrames(statuses, rows, rows, times, values)
        is_unchanged = np.ones(len(times), bool)
        releases: list[_Release] = []
        for row in self._select_rows(assets, is_partial):
            state = self.assets.get(assets[row])
            if not is_partial[row] and (state is None or state.expected_parts == 1 or np.isnan(times[row])):
                continue
            if state is None:
                state = self.assets[assets[row]] = AssetSamples()
            part = Sample(float(times[row]), values[row].copy())
            if state.expected_parts == 1 and not self._is_split(state, part):
                state.samples = [part]
                continue
            is_unchanged[row] = False
            statuses[row] = self._add_part(state, part, row, releases)
        rows = np.flatnonzero(is_unchanged)
        if len(rows) == len(times):
            return MergedFrames(statuses, rows, rows, times, values)
        columns = [rows, rows, times[rows], values[rows]]
        if releases:
            columns = [np.concatenate(pair) for pair in zip(columns, zip(*releases, strict=True), strict=True)]
        order = np.argsort(columns[1], kind="stable")
        return MergedFrames(statuses, *(column[order] for column in columns))

    def _select_rows(self, assets: Sequence[str], is_partial: Array) -> Iterable[int]:
        """Return the rows to visit. A frame that is not partial matters only if its asset splits its samples."""
        visited = {assets[row] for row in np.flatnonzero(is_partial).tolist()}
        if self.assets:
            visited.update(asset for asset in self.assets.keys() & assets if self.assets[asset].expected_parts > 1)
        return [row for row, asset in enumerate(assets) if asset in visited] if visited else []

    def _is_split(self, state: AssetSamples, part: Sample) -> bool:
        """Return whether `part` completes the previous sample, or has other signals and lags behind it."""
        if not state.samples or not 0 <= state.samples[-1].time - part.time <= self._timeout_seconds:
            return False
        previous = state.samples[-1]
        if find_sample([previous], part.time, part.values)[1]:
            return True
        has_previous = ~np.isnan(previous.values)
        has_part = ~np.isnan(part.values)
        shares_signal = (has_previous & has_part)[self._condition_count :].any()
        return bool(not shares_signal and (has_previous > has_part).any() and (has_part > has_previous).any())

    def _add_part(self, state: AssetSamples, part: Sample, row: int, releases: list[_Release]) -> FrameStatus:
        """Add `part`, which is the input `row`, to `state`. Append the samples that it releases to `releases`."""
        state.expected_parts = max(state.expected_parts, 2)
        sample, adds_value = find_sample(state.samples, part.time, part.values)
        if sample is None:
            sample = part
            state.samples.append(sample)
        elif adds_value:
            sample.add_part(part.values)
            state.expected_parts = max(state.expected_parts, sample.part_count)
        else:
            return FrameStatus.REPEATED
        sample.is_waiting = False
        released = list(self._release_expired(state, sample.time))
        has_all_parts = sample.part_count >= state.expected_parts
        sample.is_waiting = not has_all_parts and bool(np.isnan(sample.values[self._is_required]).any())
        if not sample.is_waiting:
            released += self._release_overtaken(state, sample.time)
        releases += (_Release(NO_ROW, row, other.time, other.values) for other in released)
        state.samples = state.samples[-MAX_SAMPLES:] if state.expected_parts > 1 else [sample]
        if sample.is_waiting:
            return FrameStatus.MERGED
        releases.append(_Release(row, row, sample.time, sample.values))
        return FrameStatus.SCORED

    def _release_expired(self, state: AssetSamples, time: float) -> Iterator[Sample]:
        """If a sample has timed out, its source has stopped: expect no more parts than it has."""
        waiting = state.list_waiting()
        evicted = state.samples[:-MAX_SAMPLES]
        expired = [sample for sample in waiting if abs(time - sample.time) > self._timeout_seconds or sample in evicted]
        if expired:
            state.expected_parts = max(sample.part_count for sample in expired)
        for sample in waiting if expired else []:
            if sample.part_count >= state.expected_parts or sample in expired:
                sample.is_waiting = False
                yield sample

    def _release_overtaken(self, state: AssetSamples, time: float) -> Iterator[Sample]:
        for sample in state.list_waiting():
            if time - sample.time > MAX_OVERTAKEN_SECONDS:
                sample.is_waiting = False
                yield sample
