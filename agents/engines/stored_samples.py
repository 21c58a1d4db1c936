"""The state of a `SampleMerger` in a checkpoint chunk: arrays with a row for each sample."""

from collections.abc import Mapping, Sequence

import numpy as np

from offnominal.agents.engines.sample_merging import MAX_SAMPLES, AssetSamples, Sample
from offnominal.models.arrays import Array

SAMPLE_HEADER_BYTES = 21  # all arrays but the values
VALUE_BYTES = 8


def compute_max_stored_bytes(column_count: int) -> int:
    """Return the most bytes that `encode_samples` writes for one asset."""
    return MAX_SAMPLES * (SAMPLE_HEADER_BYTES + VALUE_BYTES * column_count)


def encode_samples(states: Mapping[int, AssetSamples], column_count: int) -> dict[str, Array]:
    """Return the arrays for `states`, whose keys are the indices of their assets in the chunk."""
    owners = [index for index, state in states.items() for _ in state.samples]
    samples = [sample for state in states.values() for sample in state.samples]
    return {
        "samples.asset_index": np.array(owners, np.int32),
        "samples.expected_parts": np.array([states[index].expected_parts for index in owners], np.int32),
        "samples.time": np.array([sample.time for sample in samples], float),
        "samples.values": np.array([sample.values for sample in samples], float).reshape(len(samples), column_count),
        "samples.part_count": np.array([sample.part_count for sample in samples], np.int32),
        "samples.is_waiting": np.array([sample.is_waiting for sample in samples], bool),
    }


def decode_samples(arrays: Mapping[str, Array], assets: Sequence[str]) -> dict[str, AssetSamples]:
    """Return the states by asset, for a chunk of `assets`. The inverse of `encode_samples`."""
    states: dict[str, AssetSamples] = {}
    for index, expected_parts, time, values, part_count, is_waiting in zip(
        arrays["samples.asset_index"].tolist(),
        arrays["samples.expected_parts"].tolist(),
        arrays["samples.time"].tolist(),
        arrays["samples.values"],
        arrays["samples.part_count"].tolist(),
        arrays["samples.is_waiting"].tolist(),
        strict=True,
    ):
        state = states.setdefault(assets[index], AssetSamples(expected_parts=expected_parts))
        state.samples.append(Sample(time, values, part_count, is_waiting))
    return states
