"""Recognizing a recurrence of a false alarm: the same pattern on the same asset, and not clearly worse."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import ValidationError

from offnominal.agents.alert import SEVERITIES, Alert
from offnominal.agents.commands import FalseAlarmPattern

MIN_COSINE_SIMILARITY = 0.95
MAX_NORM_RATIO = 1.5
"""A recurrence whose z-scores have a larger norm than this, relative to the false alarm's, is clearly worse."""
SUPPRESSION_PERIOD = timedelta(days=30)
"""In event time, after the false alarm's latest message. It bounds how long a wrong mark can hide a real fault."""


def extract_pattern(alert: Alert) -> FalseAlarmPattern | None:
    """Return the pattern of `alert`, or None if it has no valid `details.z_scores`."""
    fields = {
        "asset": alert.asset,
        "time": datetime.fromisoformat(alert.time),
        "severity": alert.severity,
        "z_scores": alert.details.get("z_scores"),
    }
    try:
        return FalseAlarmPattern.model_validate(fields)
    except ValidationError:
        return None


def is_recurrence(alert: Alert, false_alarm: FalseAlarmPattern) -> bool:
    """Return whether `alert` repeats `false_alarm`, which is of the same asset."""
    pattern = extract_pattern(alert)
    elapsed = datetime.fromisoformat(alert.onset) - false_alarm.time
    if pattern is None or not timedelta(0) <= elapsed <= SUPPRESSION_PERIOD:
        return False
    if SEVERITIES.index(pattern.severity) > SEVERITIES.index(false_alarm.severity):
        return False
    return _is_similar(pattern.z_scores, false_alarm.z_scores)


def _is_similar(z_scores: Mapping[str, float], reference: Mapping[str, float]) -> bool:
    norm = math.hypot(*z_scores.values())
    reference_norm = math.hypot(*reference.values())
    dot_product = sum(z_score * reference.get(signal, 0) for signal, z_score in z_scores.items())
    return norm <= MAX_NORM_RATIO * reference_norm and dot_product > MIN_COSINE_SIMILARITY * norm * reference_norm
