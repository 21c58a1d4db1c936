"""The report of an inspection: its text, and the pixels of its maps."""

import re
from collections import Counter

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from offnominal import __version__
from offnominal.daemon.ultrasonics import report
from offnominal.daemon.ultrasonics.report import InspectionReport, select_indications
from offnominal.daemon.ultrasonics.report_maps import InspectionMaps
from offnominal.daemon.ultrasonics.scan_axes import DEGREES, ScanAxis
from tests.support.inspection_results import build_indication, build_summary


def render_report(summary):
    InspectionReport(summary, [], []).write()
    return (summary.output_directory / "report.html").read_text()


def render_depth_map(summary):
    """Return the map's axes, and a function that gives the RGB pixels within 3 of a point in degrees and mm."""
    figure = InspectionMaps(summary).build_depth_section({}, []).figure
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3].astype(int)
    axes = figure.axes[0]

    def get_pixels(rotary_deg, axial_mm):
        column, row = axes.transData.transform((rotary_deg, axial_mm)).round().astype(int)
        return pixels[row - 3 : row + 4, column - 3 : column + 4].reshape(-1, 3)

    return axes, get_pixels


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    depth_um = np.zeros((12, 360))
    depth_um[3:6, 89:92] = 150
    depth_um[4, 89:92] = 180
    depth_um[7:10, 199:202] = np.nan
    indications = [build_indication(4, 90, 180), build_indication(8, 200, None)]
    directory = tmp_path_factory.mktemp("report")
    return render_report(build_summary(directory, depth_um, indications, wall_sound_speed_m_s=4700))


@pytest.mark.parametrize(
    "text",
    [
        "Inspection of tube-7",
        "tube-7-2027",
        "tube-7.npy",
        "helical, 6 mm by 360°",
        "sound_speed_m_s = 2000",
        f"offnominal {__version__}",
    ],
)
def test_header_names_the_part_setup_and_version(page, text):
    assert text in page


def test_each_indication_has_its_call_and_its_start_and_end(page):
    assert "1: reportable, 180.0 ± 2.0 µm deep" in page
    assert "(lines 3 to 5), and from 88.5 to 91.5° (positions 89 to 91)" in page
    assert "2: unsized" in page
    assert "From 3.53 to 5.03 mm (lines 7 to 9)" in page


def test_all_maps_are_present_and_the_least_thickness_is_located(page):
    for title in ("Depth map", "Amplitude C-scan", "Nominal surface", "Wall thickness", "Gate"):
        assert f">{title}</h2>" in page
    assert re.search(r"The least thickness is 3\.820 mm, at axial 2\.1\d mm, rotary (89|90|91)°", page)


def test_flaw_of_one_ascan_is_visible_in_a_large_scan_even_beside_a_gap(tmp_path):
    depth_um = np.zeros((300, 1440))
    depth_um[200, 361] = 150
    depth_um[200, 362] = np.nan
    _, get_pixels = render_depth_map(build_summary(tmp_path, depth_um))
    red, green, _ = get_pixels(90.25, 100.25).T
    assert (red - green > 80).sum() >= 4


def test_area_without_depth_has_the_grey_of_the_legend(tmp_path):
    depth_um = np.zeros((12, 360))
    depth_um[4:8, 100:200] = np.nan
    axes, get_pixels = render_depth_map(build_summary(tmp_path, depth_um))
    (patch,) = axes.get_legend().get_patches()
    assert np.unique(get_pixels(150, 3)).tolist() == [round(255 * patch.get_facecolor()[0])]
    assert 100 < get_pixels(150, 3)[0, 0] < 200


def test_indications_too_close_for_two_labels_share_one(tmp_path):
    indications = {number: build_indication(4, position, 150) for number, position in enumerate((50, 55, 200), 1)}
    figure = InspectionMaps(build_summary(tmp_path, np.zeros((9, 360)))).build_depth_section(indications, []).figure
    assert [text.get_text() for text in figure.axes[0].texts] == ["1 +1", "3"]


@pytest.mark.parametrize(("first", "last", "expected"), [(0, 359, "0 to 360"), (-3, 2, "356.5 to 2.5")])
def test_angles_are_wrapped_at_the_seam(first, last, expected):
    assert ScanAxis("rotary", DEGREES, 1).format_range(first, last) == expected


def test_no_classification_that_alerts_displaces_another():
    depths_um = [*range(100, 200), *[None] * 100, *[40] * 100]
    selected = select_indications([build_indication(1, 1, depth_um) for depth_um in depths_um], 10)
    assert Counter(item.classification for item in selected.values()) == {"reportable": 5, "unsized": 5}
    assert list(selected)[:5] == [96, 97, 98, 99, 100]


def test_thousands_of_indications_are_truncated_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_PLOTTED_INDICATIONS", 1)
    indications = [build_indication(4, 1 + index // 10, 100 + index / 10) for index in range(3000)]
    page = render_report(build_summary(tmp_path, np.zeros((9, 360)), indications))
    assert page.count("<tr>") < 1020
    assert "the 1,000 most severe of 3,000" in page
    assert page.count("µm deep</h2>") == 1
    assert "3000: reportable, 399.9" in page


def test_raster_without_any_echo_and_with_a_partial_line_has_a_report(tmp_path):
    indication = build_indication(0, 5, None, first_line=0, last_line=0)
    summary = build_summary(tmp_path, np.full((1, 20), np.nan), [indication], missing_count=3, geometry="raster")
    page = render_report(summary)
    assert "3.5 to 6.5 positions" in page
    assert "Nominal surface" not in page
