"""Whole inspections of simulated tubes and plates, compared with their ground truth."""

import numpy as np
import pytest

from offnominal.agents.json_codec import encode_json
from offnominal.agents.ultrasonics.reassembly import LOOKAHEAD_LINES, MAX_STRIP_LINES, ReassemblyBuffer
from offnominal.models.ultrasonics.csdi import Csdi
from tests.support.tubes import UM_PER_US, WALL_UM, Tube, get_trace_map


def get_alerted(output):
    """Return the indications that are not below the limit, in scan order."""
    indications = [indication for indication in output.indications if indication.classification != "below_limit"]
    return sorted(indications, key=lambda indication: (indication.first_line, indication.first_position))


def get_depths(output):
    return [indication.depth_um for indication in get_alerted(output)]


def compute_nominal_error_um(tube, output):
    error_um = get_trace_map(output, "nominal_tof_us") * UM_PER_US - tube.nominal_um
    return np.abs(error_um - np.nanmedian(error_um))


class TestWideFlaws:
    @pytest.fixture(scope="class")
    @staticmethod
    def tube():
        tube = Tube(150)
        tube.depth_um[14:54] = 150
        tube.add_erosion(105, 90, 40, 30, 200)
        tube.depth_um[75:140, 200:230] = 130
        return tube

    @pytest.fixture(scope="class")
    @staticmethod
    def output(tube):
        return tube.inspect()

    def test_groove_erosion_and_fret_are_sized(self, output):
        assert sorted(get_depths(output)) == pytest.approx([130, 150, 200], abs=12)

    def test_groove_has_its_whole_extent(self, output):
        groove = get_alerted(output)[0]
        assert (groove.first_line, groove.last_line, groove.width_deg) == (14, 53, 360)

    def test_no_flaw_is_nominal(self, tube, output):
        assert "nominal" not in get_trace_map(output, "status")[tube.depth_um > 20]

    def test_output_is_the_same_across_restarts(self, tube, output):
        assert encode_json(tube.inspect(block_size=2500, restart=True)) == encode_json(output)


class TestRigMotion:
    @pytest.fixture(scope="class")
    @staticmethod
    def tube():
        tube = Tube(150)
        tube.nominal_um += 300 * (0.5 - 0.5 * np.cos(np.pi * ((tube.turns - 15) / 20).clip(0, 1)))  # A rolled joint.
        tube.nominal_um += 150 * (tube.turns > 50.4) * np.cos(tube.angles)  # The head slips.
        tube.nominal_um -= 1.5 * tube.turns  # The water warms.
        tube.depth_um[22:30, 100:110] = 150
        tube.depth_um[22:30, 250:260] = 120
        return tube

    @pytest.fixture(scope="class")
    @staticmethod
    def output_and_longest_strip(tube):
        strip_lengths = []
        advance_strip = ReassemblyBuffer.advance_strip

        def record_strip(buffer):
            strip_lengths.append(buffer.strip_lines)
            advance_strip(buffer)

        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(ReassemblyBuffer, "advance_strip", record_strip)
            return tube.inspect(), max(strip_lengths)

    def test_only_the_flaws_are_indications(self, output_and_longest_strip):
        output, _ = output_and_longest_strip
        assert get_depths(output) == pytest.approx([150, 120], abs=4)

    def test_rest_of_the_tube_is_nominal(self, tube, output_and_longest_strip):
        output, _ = output_and_longest_strip
        assert np.mean(get_trace_map(output, "status")[tube.depth_um == 0] == "nominal") > 0.97

    def test_traces_wait_for_at_most_the_documented_number_of_lines(self, output_and_longest_strip):
        _, longest_strip = output_and_longest_strip
        assert longest_strip == MAX_STRIP_LINES
        assert longest_strip + LOOKAHEAD_LINES == 104


class TestEchoes:
    V_NOTCH = np.s_[4:10, 30:34]
    SLOT = np.s_[4:10, 80:82]
    HIDDEN_SURFACE = np.s_[4:10, 130:136]
    AT_LIMIT = np.s_[4:10, 180:190]
    BELOW_LIMIT = np.s_[4:10, 230:240]
    CLIPPED = np.s_[14, 300:310]

    @pytest.fixture(scope="class")
    @classmethod
    def output(cls):
        tube = Tube(18)
        tube.back_wall_amplitude[:] = 110
        tube.amplitude[cls.V_NOTCH] = 0
        tube.back_wall_amplitude[cls.V_NOTCH] = 0
        tube.depth_um[cls.SLOT] = 180
        tube.amplitude[cls.SLOT] = 28
        tube.rim_amplitude[cls.SLOT] = 42
        tube.amplitude[cls.HIDDEN_SURFACE] = 0
        tube.depth_um[cls.AT_LIMIT] = 100
        tube.depth_um[cls.BELOW_LIMIT] = 60
        tube.amplitude[cls.CLIPPED] = 250
        return tube.inspect()

    @pytest.mark.parametrize(
        ("region", "classification", "depth_um"),
        [
            (V_NOTCH, "unsized", None),
            (SLOT, "reportable", 180),
            (HIDDEN_SURFACE, "unsized", None),
            (AT_LIMIT, "borderline", 100),
            (BELOW_LIMIT, "below_limit", 60),
        ],
        ids=["lost echo", "rim and floor", "jump to the back wall", "at the limit", "below the limit"],
    )
    def test_indication_has_its_class_depth_and_bounds(self, output, region, classification, depth_um):
        lines, positions = region
        (indication,) = [item for item in output.indications if positions.start <= item.position < positions.stop]
        assert indication.classification == classification
        assert indication.depth_um == pytest.approx(depth_um, abs=4)
        assert (indication.first_line, indication.last_line + 1) == (lines.start, lines.stop)
        assert (indication.first_position, indication.last_position + 1) == (positions.start, positions.stop)

    def test_every_indication_that_is_not_below_the_limit_has_an_alert(self, output):
        classifications = sorted(alert.details["classification"] for alert in output.alerts)
        assert classifications == ["borderline", "reportable", "unsized", "unsized"]

    def test_lost_echo_of_an_indication_is_anomalous(self, output):
        assert set(get_trace_map(output, "status")[self.V_NOTCH].ravel()) == {"anomalous"}

    def test_wall_is_thinner_under_a_flaw(self, output):
        thickness_um = get_trace_map(output, "wall_thickness_um")
        assert np.nanmedian(thickness_um) == pytest.approx(WALL_UM, abs=3)
        assert np.median(thickness_um[self.AT_LIMIT]) == pytest.approx(WALL_UM - 100, abs=3)
        assert np.isnan(thickness_um[self.HIDDEN_SURFACE]).all()

    def test_clipped_echoes_are_counted(self, output):
        assert get_trace_map(output, "clipped_count").tolist() == [10 * (line == 14) for line in range(18)]

    def test_gate_contains_the_surface_but_not_the_back_wall(self, output):
        start_us, stop_us = output.traces[0].gate_us
        tof_us = output.traces[0].tof_us
        assert start_us < tof_us.min() < tof_us.max() < stop_us < tof_us.min() + 1


def test_groove_and_erosion_of_a_tilted_plate_without_a_back_wall_are_sized():
    plate = Tube(90, geometry="raster")
    plate.nominal_um = 7800 + 1.5 * plate.positions + 6 * plate.lines + 0.002 * (plate.positions - 180) ** 2
    plate.back_wall_amplitude[:] = 0
    plate.depth_um[12:24] = 150
    plate.add_erosion(60, 200, 22, 50, 180)
    output = plate.inspect()
    assert get_depths(output) == pytest.approx([150, 180], abs=12)
    assert np.isnan(get_trace_map(output, "wall_thickness_um")).all()


class TestChatter:
    @pytest.fixture(scope="class")
    @staticmethod
    def tube():
        tube = Tube(32)
        tube.nominal_um += 15 * np.sin(23.37 * tube.angles + np.sin(2.3 * tube.angles))
        for position in range(20, 340, 110):
            tube.depth_um[8:24, position : position + 12] = 200
        return tube

    @pytest.fixture(scope="class")
    @staticmethod
    def output(tube):
        return tube.inspect()

    def test_csdi_reduces_the_error_under_flaws(self, tube, output, monkeypatch):
        monkeypatch.setattr(Csdi, "fit", lambda *arguments: None)
        monkeypatch.setattr(Csdi, "impute", lambda self, series, seed: np.nan_to_num(series)[None])
        trend_error_um = compute_nominal_error_um(tube, tube.inspect())[tube.depth_um > 0].mean()
        assert compute_nominal_error_um(tube, output)[tube.depth_um > 0].mean() < 0.5 * trend_error_um

    def test_truth_is_within_two_standard_deviations(self, tube, output):
        std_um = get_trace_map(output, "nominal_std_us") * UM_PER_US
        assert np.mean((compute_nominal_error_um(tube, output) < 2 * std_um)[tube.depth_um > 0]) > 0.85
        assert std_um[tube.depth_um > 0].mean() < 6
