"""The stored form of an open inspection.

Version 1 lacks the echo levels, the reference and the rings, and has the weights of an earlier CSDI network. An
inspection that is restored from it fits its reference and its network to the stored window again.
"""

import numpy as np
import torch

from offnominal.agents.serialization import StorageFormat, StoredFields
from offnominal.agents.ultrasonics.blocks import decode_stored_header
from offnominal.agents.ultrasonics.inspection import Inspection
from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.flaws import FlawPoints
from offnominal.models.ultrasonics.reference import Reference
from offnominal.models.ultrasonics.rings import Rings
from offnominal.models.ultrasonics.tof_picking import EchoFeatures, EchoLevels, PickerCalibration, create_empty_levels
from offnominal.models.weights import export_weights, import_weights

FORMAT = StorageFormat("inspection checkpoint", version=2)


def encode_inspection(inspection: Inspection) -> bytes:
    """Return the state of `inspection`, which must not have ended. Analysts' overrides are not stored."""
    buffer = inspection.buffer
    picker = inspection.picker
    calibration = picker.calibration
    echoes = picker.pending_echoes
    points = inspection.flaw_detector.open_points
    tracker = inspection.reference_tracker
    metadata = {
        "trained_scale_um": inspection.surface_estimator.trained_scale_um,
        "has_coverage_alert": inspection.has_coverage_alert,
        "has_reference": tracker.previous is not None,
        "_line": buffer.next_line,
        "_reach": buffer.end_index,
        "_lost": buffer.has_gaps,
        "_inspected": inspection.trace_builder.inspected_count,
        "header": inspection.header.model_dump(),
        "calibration": [calibration.method, calibration.phase, calibration.frequency] if calibration else None,
    }
    arrays = {
        "_received": buffer.is_received,
        "_errors": buffer.echo_errors,
        "_tof": buffer.tof_us,
        "waiting": picker.pending_indices,
        "clarity": echoes.peak_to_median_ratio,
        "centre": echoes.centroid_time,
        "phase": echoes.phase,
        "frequency": echoes.frequency,
        "peak": echoes.peak_time,
        "crossing": echoes.crossing_time,
        "shape": echoes.envelope,
        "indices": points.indices,
        "depths": points.depths_um,
        "steady": points.confirmed_depths_um,
        "deviations": points.nominal_stds_um,
        "supports": points.supports,
        "relative_amplitudes": points.relative_amplitudes,
        "is_recurrent": points.is_recurrent,
        "amplitude": buffer.levels.amplitude,
        "is_clipped": buffer.levels.is_clipped,
        "later_delays": buffer.levels.later_delays,
        "later_amplitudes": buffer.levels.later_amplitudes,
        "is_ring": tracker.rings.is_ring,
        "steps_um": tracker.rings.steps_um,
    }
    if tracker.previous:
        arrays["reference.profile_um"] = tracker.previous.profile_um
        arrays["reference.coefficients"] = tracker.previous.coefficients
        arrays["reference.is_outlier"] = tracker.previous.is_outlier
        arrays["reference.std_um"] = tracker.previous.std_um
    arrays |= export_weights(picker.anomaly_model.get_stored_layers(), "judge")
    arrays |= export_weights(inspection.surface_estimator.csdi.get_stored_layers(), "csdi")
    return FORMAT.serialize(metadata, arrays)


def decode_inspection(data: bytes, device: torch.device) -> Inspection:
    """Return the inspection that `encode_inspection` stored in `data`, with its networks on `device`."""
    version, metadata, arrays = FORMAT.deserialize(data)
    inspection = Inspection(decode_stored_header(metadata.get_object("header")), device)

    buffer = inspection.buffer
    buffer.next_line = metadata["_line"]
    buffer.end_index = metadata["_reach"]
    buffer.has_gaps = metadata["_lost"]
    buffer.is_received = arrays["_received"]
    buffer.echo_errors = arrays["_errors"]
    buffer.tof_us = arrays["_tof"]

    picker = inspection.picker
    if metadata["calibration"]:
        method, phase, frequency = metadata["calibration"]
        picker.calibration = PickerCalibration(method=method, phase=phase, frequency=frequency)
    picker.pending_indices = arrays["waiting"]
    picker.pending_echoes = EchoFeatures(
        peak_to_median_ratio=arrays["clarity"],
        centroid_time=arrays["centre"],
        phase=arrays["phase"],
        frequency=arrays["frequency"],
        peak_time=arrays["peak"],
        crossing_time=arrays["crossing"],
        envelope=arrays["shape"],
    )
    import_weights(picker.anomaly_model.get_stored_layers(), "judge", arrays)

    inspection.trace_builder.inspected_count = metadata["_inspected"]
    inspection.flaw_detector.open_points = _decode_points(arrays, version)
    if version == 1:
        buffer.levels = create_empty_levels(len(buffer.tof_us))
        return inspection

    buffer.levels = EchoLevels(
        amplitude=arrays["amplitude"],
        is_clipped=arrays["is_clipped"],
        later_delays=arrays["later_delays"],
        later_amplitudes=arrays["later_amplitudes"],
    )
    inspection.has_coverage_alert = metadata["has_coverage_alert"]
    inspection.surface_estimator.trained_scale_um = metadata["trained_scale_um"]
    import_weights(inspection.surface_estimator.csdi.get_stored_layers(), "csdi", arrays)
    inspection.reference_tracker.rings = Rings(is_ring=arrays["is_ring"], steps_um=arrays["steps_um"])
    if metadata["has_reference"]:
        inspection.reference_tracker.previous = Reference(
            profile_um=arrays["reference.profile_um"],
            coefficients=arrays["reference.coefficients"],
            is_outlier=arrays["reference.is_outlier"],
            std_um=arrays["reference.std_um"],
        )
    return inspection


def _decode_points(arrays: StoredFields[Array], version: int) -> FlawPoints:
    point_count = len(arrays["indices"])
    return FlawPoints(
        indices=arrays["indices"],
        depths_um=arrays["depths"].astype(np.float32),
        confirmed_depths_um=arrays["steady"].astype(np.float32),
        nominal_stds_um=arrays["deviations"].astype(np.float32),
        supports=arrays["supports"].astype(np.float32),
        relative_amplitudes=arrays["relative_amplitudes"] if version > 1 else np.full(point_count, np.nan, np.float32),
        is_recurrent=arrays["is_recurrent"] if version > 1 else np.zeros(point_count, bool),
    )
