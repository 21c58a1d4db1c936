"""The trained one-class network."""

import numpy as np
import pytest


@pytest.mark.parametrize("norm", [20, 100, 1e9])
def test_one_class_network_exceeds_threshold_in_every_direction(model, random, norm):
    directions = random.normal(size=(2000, len(model.columns.signals)))
    whitened = norm * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    distances = model.detector.scorer.compute_distances(whitened.astype(np.float32))
    assert distances.min() > model.detector.thresholds.max()
