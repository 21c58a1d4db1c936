"""Scaling the hyperparameters to the data."""

from offnominal.models.engines.config import DetectorConfig, scale_to_period


def test_durations_span_minimum_frames_of_slow_data():
    assert scale_to_period(DetectorConfig(), 0.125).episodes == DetectorConfig().episodes
    assert scale_to_period(DetectorConfig(), 3600).episodes.min_recovery_seconds == 16 * 3600
