"""`.nde` files of versions 3 and 4."""

import h5py
import numpy as np
import orjson
import pytest

from offnominal.daemon.ultrasonics.scans import read_scan
from offnominal.models.errors import InputFileError, InvalidInputError
from tests.support.nde_files import (
    FULL_SCALE,
    HAS_DATA,
    NO_SYNCHRO,
    PLASTIC_WEDGE,
    SATURATED,
    STEEL_SPEED_M_S,
    WATER_SPEED_M_S,
    NdeFile,
    build_gate,
    simulate_echoes,
)

# An interface echo at 11 us, and a back-wall echo at 12.5 us.
LINES = simulate_echoes(np.linspace(10.99, 11.01, 40).reshape(4, 10), 0.5) + simulate_echoes(12.5, 0.8)
INTERFACE_GATE = build_gate("Gate I", 10.5, 11.5)
BACK_WALL_GATE = build_gate("Gate A", 12, 13)


def build_fluid_column(height_mm):
    return {"fluidColumn": {"longitudinalVelocity": WATER_SPEED_M_S, "nominalHeight": height_mm / 1000}}


@pytest.fixture(params=[3, 4], ids=["version_3", "version_4"])
def read_nde(request, tmp_path):
    def read(setup=None, group=None, amplitudes_by_group=None, **settings):
        path = NdeFile(amplitudes_by_group or {"GR-1": LINES}, **settings).write(tmp_path / "scan.nde", request.param)
        return read_scan(path, None, group, setup_fields=setup)

    return read


def test_axes_scale_and_date_come_from_the_file(read_nde):
    header = read_nde({"reporting_limit_um": 50}).header
    expected = {
        "sample_rate_hz": 1e8,
        "delay_us": 10,
        "line_pitch_mm": 0.5,
        "position_pitch_mm": 0.2,
        "ascans_per_line": 10,
        "reporting_limit_um": 50,
        "picker": "auto",
        "saturation_level": FULL_SCALE,
    }
    assert header.setup.model_dump(include=set(expected)) == pytest.approx(expected)
    assert header.time == 1_704_067_200


def test_ambiguous_file_lists_its_groups(read_nde):
    with pytest.raises(InputFileError, match=r"groups are 'GR-1'.*'GR-2'.*--array"):
        read_nde(amplitudes_by_group={"GR-1": LINES[::-1], "GR-2": LINES})


def test_group_is_selected_by_name(read_nde):
    scan = read_nde(group="GR-2", amplitudes_by_group={"GR-1": LINES[::-1], "GR-2": LINES})
    np.testing.assert_array_equal(scan.ascans[:], LINES.reshape(40, -1))


def test_single_scan_line_is_read(read_nde):
    scan = read_nde(amplitudes_by_group={"GR-1": LINES.reshape(40, 1, -1)})
    assert scan.header.setup.position_pitch_mm == 0.5
    np.testing.assert_array_equal(scan.ascans[:], LINES.reshape(40, -1))


def test_ascans_without_data_or_synchronization_are_zero_and_all_flags_are_counted(read_nde):
    statuses = np.full(40, HAS_DATA)
    statuses[5] = 0
    statuses[12:14] |= NO_SYNCHRO
    statuses[20:23] |= SATURATED
    scan = read_nde(statuses=statuses.reshape(4, 10))
    assert np.flatnonzero(~scan.ascans[:].any(1)).tolist() == [5, 12, 13]
    for text in ("1 A-scans as having no data", "2 A-scans as not synchronized", "3 A-scans as saturated"):
        assert text in " ".join(scan.notes)


@pytest.mark.parametrize("setup", [None, {"sound_speed_m_s": WATER_SPEED_M_S, "gate_us": [10.5, 11.5]}])
def test_scan_aligned_on_the_interface_echo_is_rejected(read_nde, setup):
    with pytest.raises(InputFileError, match="aligned on the interface echo"):
        read_nde(setup, acquisition={"ascanSynchroMode": "SynchroGateRelative"})


def test_alignment_is_found_in_the_group_that_acquired_the_ascans(tmp_path):
    nde_file = NdeFile({"GR-1": LINES, "GR-2": LINES}, acquisition={"ascanSynchroMode": "SynchroGateRelative"})
    with h5py.File(nde_file.write(tmp_path / "scan.nde", 4), "r+") as file:
        setup = orjson.loads(file["Public/Setup"][()])
        setup["groups"][1]["processes"] = [{"id": 0, "inputs": [{"groupId": 0, "processId": 0}], "gain": {"gain": 6}}]
        file["Public/Setup"][()] = orjson.dumps(setup)
    with pytest.raises(InputFileError, match="aligned on the interface echo"):
        read_scan(tmp_path / "scan.nde", None, "GR-2")


def test_beams_with_different_start_times_are_rejected(read_nde):
    beams = [{"vCoordinateOffset": index / 1000, "ultrasoundOffset": index * 1e-7} for index in range(10)]
    with pytest.raises(InputFileError, match=r"beams start from 0 to 0\.9 us"):
        read_nde(position_axis={"axis": "Beam", "beams": beams})


@pytest.mark.parametrize(
    ("setup", "settings"),
    [
        (None, {}),
        (None, {"wedge": build_fluid_column(8.1)}),
        (None, {"gates": [BACK_WALL_GATE, INTERFACE_GATE]}),
        (None, {"acquisition": {"wedgeDelay": 11e-6}, "first_sample_us": -1}),
        ({"gate_us": [10.8, 11.3]}, {"gates": [INTERFACE_GATE]}),
        ({"sound_speed_m_s": WATER_SPEED_M_S}, {"wedge": None}),
    ],
    ids=["water_wedge", "fluid_column", "interface_gate", "delay_subtracted", "user_gate", "user_speed"],
)
def test_interface_echo_has_the_couplant_speed_and_the_wall_has_the_specimen_speed(read_nde, setup, settings):
    result = read_nde(setup, **settings).header.setup
    assert result.sound_speed_m_s == WATER_SPEED_M_S
    assert result.wall_sound_speed_m_s == STEEL_SPEED_M_S


def test_angled_beam_has_no_wall_speed_and_is_noted(read_nde):
    scan = read_nde(acquisition={"beams": [{"refractedAngle": 45}]})
    assert scan.header.setup.wall_sound_speed_m_s is None
    assert "The beam is angled" in " ".join(scan.notes)


def test_velocity_of_a_liquid_is_not_a_wall_speed(read_nde):
    setup = read_nde(wedge=None, acquisition={"velocity": 1500}).header.setup
    assert setup.sound_speed_m_s == 1500
    assert setup.wall_sound_speed_m_s is None


def test_echo_under_a_solid_wedge_has_the_specimen_speed_and_gate(read_nde):
    scan = read_nde(wedge=PLASTIC_WEDGE, acquisition={"wedgeDelay": 5e-6}, gates=[INTERFACE_GATE, BACK_WALL_GATE])
    assert scan.header.setup.sound_speed_m_s == STEEL_SPEED_M_S
    assert scan.header.setup.gate_us == (12, 13)
    assert scan.header.setup.wall_sound_speed_m_s is None


@pytest.mark.parametrize(
    ("setup", "settings"),
    [
        (None, {"wedge": None}),
        (None, {"wedge": PLASTIC_WEDGE}),
        (None, {"wedge": PLASTIC_WEDGE, "acquisition": {"wedgeDelay": 5e-6}, "first_sample_us": -1}),
        (None, {"wedge": build_fluid_column(5)}),
        (None, {"acquisition": {"wedgeDelay": 5e-6}}),
        ({"gate_us": [12, 13]}, {"gates": [INTERFACE_GATE]}),
    ],
    ids=["no_wedge", "no_wedge_delay", "wedge_echo", "record_after_column", "record_after_delay", "gate_on_back_wall"],
)
def test_undetermined_medium_asks_for_the_sound_speed(read_nde, setup, settings):
    with pytest.raises(InputFileError, match="give sound_speed_m_s in --setup"):
        read_nde(setup, **settings)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"gates": [BACK_WALL_GATE, INTERFACE_GATE]}, (10.5, 11.5)),
        ({"gates": [BACK_WALL_GATE, build_gate("Gate B", 10.6, 11.4)]}, (10.6, 11.4)),
        ({"gates": [INTERFACE_GATE], "software_gates": [build_gate("Gate I", 10.7, 11.3)]}, (10.7, 11.3)),
        ({"gates": [INTERFACE_GATE | {"starts": [10.6e-6, 10.8e-6], "lengths": [6e-7, 6e-7]}]}, (10.6, 11.4)),
        ({"gates": [build_gate("Gate I", 10.9, 11.1)]}, (10.9, 11.23)),
        ({"gates": [build_gate("Gate I", 10, 10.5)]}, None),
        ({"gates": [build_gate("Gate A", 12, 13, "GateRelative")]}, None),
    ],
    ids=["interface", "first_echo", "software", "per_beam", "short", "unused", "relative"],
)
def test_gate_on_the_interface_echo_is_selected(read_nde, settings, expected):
    assert read_nde(**settings).header.setup.gate_us == expected


def test_gate_after_an_earlier_echo_asks_for_the_gate(read_nde):
    with pytest.raises(InputFileError, match=r"precedes its 'Gate A' \(12 to 13 us\).*gate_us in --setup"):
        read_nde(gates=[BACK_WALL_GATE])


def test_null_gate_in_the_setup_disables_the_gates_of_the_file(read_nde):
    assert read_nde({"gate_us": None}, gates=[BACK_WALL_GATE]).header.setup.gate_us is None


def test_invalid_override_is_attributed_to_the_setup(read_nde):
    with pytest.raises(InvalidInputError, match=r"^setup: gate_us"):
        read_nde({"gate_us": 11})


def test_later_version_is_rejected(tmp_path):
    with pytest.raises(InputFileError, match=r"version is '5\.1\.0'"):
        read_scan(NdeFile({"GR-1": LINES}).write(tmp_path / "scan.nde", 5), None)


@pytest.mark.parametrize(
    ("name", "shape", "sound_speed_m_s", "gate_us"),
    [
        ("Plate_Escan.nde", (22, 49, 620), 3240, (28.4, 65.44)),
        ("oneline-scan-plate-paut-linear.nde", (3, 300, 568), 5890, (1.1, 2.35)),
    ],
)
def test_published_files_are_read(reference_directory, name, shape, sound_speed_m_s, gate_us):
    scan = read_scan(reference_directory / "data/ultrasonic/evident_nde_v3" / name, None)
    assert scan.ascans.shape == shape
    assert scan.header.setup.sound_speed_m_s == sound_speed_m_s
    assert scan.header.setup.gate_us == gate_us
    assert scan.header.setup.picker == "threshold"
