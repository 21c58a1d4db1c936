"""The stored keys of the model and the fleet checkpoint, and the conversion between them and the objects in memory.

Each map leads from a stored key to the name of an attribute or field. When one of those is renamed, only the value
changes here. A change to the keys is a new format version, and needs a migration.
"""

from collections.abc import Mapping
from typing import Any, get_origin, get_type_hints

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.errors import CorruptDataError


def _build_identity_map(keys: str) -> dict[str, str]:
    return {key: key for key in keys.split()}


# By the name of the class, because the commands that only read a checkpoint must not import the detector.
ATTRIBUTE_KEYS = {
    "Detector": _build_identity_map("""
        config limits space envelope transform operating_point residual_model whitening thresholds
        signature_whitening redundancy typical
    """),
    "DetectorConfig": _build_identity_map("timing screening regression envelope baseline windows thresholds episodes"),
    "TimingConfig": _build_identity_map("period_seconds max_frame_seconds run_gap_seconds is_frame_based"),
    "ScreeningConfig": _build_identity_map("""
        dropout_seconds rest_fraction off_fraction gross_factor stuck_factor frozen_factor reference_seconds
    """),
    "RegressionConfig": _build_identity_map("""
        kernel_center_count kernel_length regime_count lag_seconds start_seconds kernel_ridges regime_ridges
        max_discrete_values fold_count
    """),
    "EnvelopeConfig": _build_identity_map("min_radius min_setting_seconds stop_margin warm_up_seconds"),
    "BaselineConfig": _build_identity_map("correlation_frames min_frames gross_probability prior_offset_fraction"),
    "WindowConfig": _build_identity_map("short_seconds reference_seconds medium_seconds long_seconds"),
    "ThresholdConfig": _build_identity_map("""
        percentile margin small_sample_weight noise_probability min_window_count max_tail_factor leverage_exponent
        variance_ridge new_asset_weight resolution_fraction min_independent_values drift_factor outside_factor
        max_new_asset_factor
    """),
    "EpisodeConfig": _build_identity_map("""
        debounce_seconds release_score critical_seconds critical_drift min_critical_seconds min_recovery_seconds
        max_recovery_seconds escalation_factor degradation_ratio isolation_ratio min_redundancy mean_seconds
        data_timeout_seconds debounce_excess
    """),
    "SensorLimits": _build_identity_map("""
        hold_seconds valid_min valid_max rest_level stuck_seconds frozen_seconds off_signal_count
    """),
    "ConditionSpace": _build_identity_map("mean std is_discrete importance regime_centers regime_width"),
    "OperatingEnvelope": _build_identity_map("""
        running_centers radius stop_centers stop_margin settings setting_support transient_movement max_movement
    """),
    "AsinhTransform": _build_identity_map("knee"),
    "OperatingPointModel": _build_identity_map("features weights intercept"),
    "FeatureMap": _build_identity_map("kernel_scale kernel_centers discrete_columns has_regime_terms"),
    "ResidualModel": _build_identity_map("frame_variance baseline"),
    "VarianceModel": _build_identity_map("weights intercept feature_min feature_max"),
    "BaselineModel": _build_identity_map("usual_variance error_variance gross_offset outlier_norm"),
    "WhiteningModel": _build_identity_map("""
        axes rotations variances usual_stds usual_log_leverage max_tail_factor leverage_exponent
    """),
    "BaselineReference": _build_identity_map("conditions prediction transform"),
    "Prediction": _build_identity_map("expected terms leverage"),
}
_CLOCK_KEYS = {"before_leap": "before_jump", "unconfirmed": "unconfirmed_frames"} | _build_identity_map("""
    latest detector_time idle_since after_jump before_correction rejected_frames previous_old_time descent_count
    restart_debt
""")
# By the stored name of a structured array that has a row for each asset.
FIELD_KEYS = {
    "screening": _build_identity_map("""
        time last_values running_seconds resting_seconds frozen_seconds has_run hold_seconds dropout_seconds
        repeat_seconds reference
    """),
    "history": _build_identity_map("condition_means"),
    "modes": _build_identity_map("mode nearest_center"),
    "baselines": _build_identity_map("""
        coefficients covariance learned_frames remaining_frames is_from_training is_gross accepts_offset
        fleet_residuals
    """),
    "windows": _build_identity_map("weighted_sums precisions feature_means was_outlier was_outside"),
    "episodes": _build_identity_map("""
        onset state previous_state age escalation leading_signal isolated_sensor shown_regimes disarmed_scales score
        exceedance_seconds worsening_seconds fault_seconds exposure recovery_seconds is_isolation_confirmed
        is_suspect is_stop deviations signature precisions announced offsets mean_seconds
    """),
    "data_quality": _build_identity_map("time onset seconds issue column") | {"blind_seconds": "unmonitored_seconds"},
    "clocks": _CLOCK_KEYS,
    "backfill_clocks": _CLOCK_KEYS,
    "histories": _build_identity_map("""
        frame_count segment_count frames_since_anchor verified_start verified_end unverified_start unverified_end
        mismatch_count starts ends anchors recent
    """),
    "folds": _build_identity_map("time step frame_count previous_frame_count"),
}


def encode_attributes(value: Any, prefix: str = "") -> dict[str, Array]:
    """Return the attributes of `value` that `ATTRIBUTE_KEYS` lists, as arrays under dotted keys."""
    if type(value).__name__ not in ATTRIBUTE_KEYS:
        return {prefix.removesuffix("."): np.asarray(value)}
    arrays: dict[str, Array] = {}
    for key, attribute in ATTRIBUTE_KEYS[type(value).__name__].items():
        arrays |= encode_attributes(getattr(value, attribute), f"{prefix}{key}.")
    return arrays


def decode_attributes(target_class: type, arrays: Mapping[str, Array], prefix: str = "") -> dict[str, Any]:
    """Return the arguments for the constructor of `target_class`. The inverse of `encode_attributes`."""
    hints = get_type_hints(target_class)
    attributes: dict[str, Any] = {}
    for key, attribute in ATTRIBUTE_KEYS[target_class.__name__].items():
        hint = hints[attribute]
        if getattr(hint, "__name__", None) in ATTRIBUTE_KEYS:
            attributes[attribute] = hint(**decode_attributes(hint, arrays, f"{prefix}{key}."))
        elif get_origin(hint) is tuple:
            attributes[attribute] = tuple(arrays[prefix + key].tolist())
        elif hint in (bool, int, float):
            attributes[attribute] = hint(arrays[prefix + key])
        else:
            attributes[attribute] = arrays[prefix + key]
    return attributes


def encode_fields(name: str, table: Array) -> dict[str, Array]:
    """Return the fields of the structured array `table`, whose stored name is `name`."""
    return {f"{name}.{key}": table[field] for key, field in FIELD_KEYS[name].items()}


def decode_fields(name: str, arrays: Mapping[str, Array], table: Array, rows: Array | slice) -> None:
    """Copy the stored fields of `name` from `arrays` into those `rows` of `table`."""
    for key, field in FIELD_KEYS[name].items():
        stored = arrays[f"{name}.{key}"]
        if stored.shape[1:] != table[field].shape[1:]:
            raise CorruptDataError(
                f"stored array '{name}.{key}' has rows of shape {stored.shape[1:]}; expected {table[field].shape[1:]}"
            )
        table[field][rows] = stored
