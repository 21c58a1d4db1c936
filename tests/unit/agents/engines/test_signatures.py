"""Isolating a sensor from a signature."""

import numpy as np
import pytest

from offnominal.agents.engines.episode_state import NO_SIGNAL
from offnominal.agents.engines.signatures import isolate_sensor


@pytest.mark.parametrize(
    ("signature", "is_known", "expected"),
    [([0.1, 9, 0.1], [1, 1, 1], 1), ([5, 9, 0], [1, 1, 1], NO_SIGNAL), ([50, 9, 0.1], [0, 1, 1], 1)],
)
def test_sensor_is_isolated_only_if_it_alone_explains_signature(signature, is_known, expected):
    assert isolate_sensor(np.array(signature, np.float32), np.array(is_known, bool), np.eye(3), 0.97) == expected
