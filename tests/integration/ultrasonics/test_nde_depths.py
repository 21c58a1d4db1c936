"""The depths in an immersion scan that is read from an `.nde` file with no other setup."""

import numpy as np
import pytest

from offnominal import inspect_scan
from tests.support.nde_files import WATER_SPEED_M_S, NdeFile, build_gate, simulate_echoes


def test_only_the_deep_notch_under_water_is_reported_at_its_true_depth(tmp_path):
    rng = np.random.default_rng(0)
    depth_um = rng.normal(0, 1, (24, 120))
    depth_um[8:13, 20:28] += 150
    depth_um[8:13, 80:88] += 40
    probe_housing_echo = simulate_echoes(10.2, 0.9)
    noise = rng.normal(0, 100, (*depth_um.shape, 320)).astype(np.int16)
    amplitudes = probe_housing_echo + simulate_echoes(11.5 + 2 * depth_um / WATER_SPEED_M_S, 0.5) + noise
    path = NdeFile({"GR-1": amplitudes}, gates=[build_gate("Gate I", 10.8, 12.4)]).write(tmp_path / "plate.nde", 4)
    assert inspect_scan(path).flaws["depth_um"].to_list() == pytest.approx([150], abs=5)
