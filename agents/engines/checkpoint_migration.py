"""Converting a fleet checkpoint of format 2. Baselines, clocks and open alerts carry over; windows start empty."""

from collections.abc import Mapping

import numpy as np

from offnominal.agents.engines.data_quality import DataIssue, create_data_quality_state
from offnominal.agents.engines.episode_state import NO_SIGNAL, create_episode_state
from offnominal.agents.engines.event_time import NO_TIME, SECONDS_PER_DAY, create_clock_state
from offnominal.agents.engines.folds import create_fold_state
from offnominal.agents.engines.frame_history import ANCHOR_INTERVAL_FRAMES, create_frame_history
from offnominal.agents.engines.model_migration import CONFIG, convert_baselines_2, convert_regression_2
from offnominal.agents.engines.stored_keys import encode_attributes, encode_fields
from offnominal.agents.engines.stored_samples import encode_samples
from offnominal.models.arrays import Array
from offnominal.models.engines.baseline_transfer import build_reference

# By the cause of a data alert in format 2. From FIRST_MISSING_CAUSE on, there is one for each missing signal.
ISSUES = np.array([DataIssue.NONE, DataIssue.OUTSIDE, DataIssue.OUTSIDE, DataIssue.FROZEN, DataIssue.MISSING_SIGNAL])
FIRST_MISSING_CAUSE = 4


def convert_reference_2(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays of format 3 for the reference chunk's `arrays` of format 2."""
    return encode_attributes(build_reference(*convert_regression_2(arrays), CONFIG.regression))


def _convert_episodes(arrays: Mapping[str, Array]) -> Array:
    """The fields that depend on the model are set when the checkpointer rescales the episodes."""
    asset_count, _, signal_count = arrays["signature"].shape
    episodes = create_episode_state(asset_count, signal_count)
    is_open = arrays["phase"] > 0
    episodes["state"] = arrays["phase"]
    episodes["onset"] = arrays["onset"]
    episodes["age"] = arrays["age"]
    episodes["score"] = arrays["score"]
    episodes["fault_seconds"] = arrays["age"]
    episodes["mean_seconds"] = arrays["weight"]
    episodes["exposure"] = arrays["lasting"] * CONFIG.episodes.critical_seconds / 60
    episodes["isolated_sensor"] = np.where(is_open, arrays["blamed"] - 1, NO_SIGNAL)
    episodes["is_isolation_confirmed"] = is_open & (arrays["sure"] > 0)
    episodes["deviations"] = arrays["deviations"]
    episodes["signature"] = arrays["signature"]
    return episodes


def _convert_data_quality(arrays: Mapping[str, Array]) -> Array:
    causes = arrays["lapse_cause"]
    states = create_data_quality_state(len(causes))
    states["time"] = arrays["latest"]
    states["onset"] = arrays["lapse_onset"]
    states["issue"] = ISSUES[causes.clip(max=FIRST_MISSING_CAUSE)]
    states["seconds"] = arrays["lapse_frames"]
    states["unmonitored_seconds"] = arrays["lapse_frames"] * (states["issue"] > DataIssue.MISSING_SIGNAL)
    condition_count = arrays["settled"].shape[1] - 1
    states["column"] = condition_count + (causes - FIRST_MISSING_CAUSE).clip(0)
    return states


def _convert_clocks(arrays: Mapping[str, Array]) -> Array:
    clocks = create_clock_state(len(arrays["latest"]))
    is_unconfirmed = arrays["unconfirmed"] > 0
    clocks["latest"] = arrays["latest"]
    clocks["before_jump"] = np.where(is_unconfirmed, arrays["before_leap"], np.inf)
    is_first_after_jump = arrays["unconfirmed"] == np.ceil((arrays["latest"] - arrays["before_leap"]) / SECONDS_PER_DAY)
    clocks["after_jump"] = np.where(is_first_after_jump, arrays["latest"], arrays["before_leap"])
    clocks["unconfirmed_frames"] = arrays["unconfirmed"]
    return clocks


def _convert_histories(arrays: Mapping[str, Array]) -> Array:
    """Format 2 does not say which periods were scored, so all time up to the latest frame counts as scored."""
    histories = create_frame_history(len(arrays["latest"]))
    histories["segment_count"] = arrays["latest"] != NO_TIME
    histories["starts"][:, 0] = NO_TIME
    histories["ends"][:, 0] = arrays["latest"]
    histories["frames_since_anchor"] = ANCHOR_INTERVAL_FRAMES
    return histories


def convert_assets_2(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays of format 3 that are independent of the model, for an assets chunk's `arrays` of format 2."""
    converted = encode_fields("clocks", _convert_clocks(arrays))
    converted |= encode_fields("histories", _convert_histories(arrays))
    converted |= encode_fields("backfill_clocks", create_clock_state(len(arrays["latest"])))
    converted |= encode_fields("folds", create_fold_state(len(arrays["latest"])))
    converted |= encode_samples({}, column_count=0)
    converted["idle_since"] = arrays["heard"]
    converted |= encode_fields("baselines", convert_baselines_2(arrays, ""))
    converted |= encode_fields("episodes", _convert_episodes(arrays))
    return converted | encode_fields("data_quality", _convert_data_quality(arrays))
