"""The classification of an inspection's flaws, and its alerts."""

import math
from dataclasses import asdict

from offnominal.agents.alert import Alert, AlertKind
from offnominal.agents.identifiers import compute_stable_id
from offnominal.agents.timestamps import format_timestamp
from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, BlockHeader
from offnominal.agents.ultrasonics.results import METHOD_VERSION, WEAK_SUPPORT_THRESHOLD, Classification, Indication
from offnominal.models.ultrasonics.sizing import Flaw

BORDERLINE_STDS = 2.0
"""A flaw is borderline if the reporting limit is within this many standard deviations of its depth."""
MIN_COVERAGE = 0.95
MIN_STRIP_COVERAGE = 0.5
"""Coverage is poor if it ends under `MIN_COVERAGE`, or as soon as that of one strip is under this."""


def classify_flaw(flaw: Flaw, limit_um: float) -> Classification:
    """Return the classification of `flaw` for the reporting limit `limit_um`."""
    if flaw.depth_um is None or flaw.depth_std_um is None:
        return Classification.UNSIZED
    if abs(abs(flaw.depth_um) - limit_um) <= BORDERLINE_STDS * flaw.depth_std_um:
        return Classification.BORDERLINE
    return Classification.REPORTABLE if abs(flaw.depth_um) > limit_um else Classification.BELOW_LIMIT


def _round_um(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else round(value, 1)


def build_indication(flaw: Flaw, setup: AcquisitionSetup) -> Indication:
    """Return `flaw` classified, and with its location and size in the units of the part that `setup` scans."""
    extent = flaw.extent
    position_fraction = flaw.position / setup.ascans_per_line
    width_fraction = extent.position_count / setup.ascans_per_line
    if setup.is_helical:
        line_length_mm = 2 * math.pi * (setup.radius_mm or 0)
        axial_lines = flaw.line + position_fraction
    else:
        line_length_mm = setup.ascans_per_line * (setup.position_pitch_mm or 0)
        axial_lines = flaw.line
    return Indication(
        line=flaw.line,
        position=flaw.position,
        depth_um=_round_um(flaw.depth_um),
        depth_std_um=_round_um(flaw.depth_std_um),
        classification=classify_flaw(flaw, setup.reporting_limit_um),
        axial_mm=round(axial_lines * setup.line_pitch_mm, 3),
        rotary_deg=round(360 * position_fraction, 2) if setup.is_helical else None,
        along_line_mm=round(line_length_mm * position_fraction, 3) if line_length_mm else None,
        length_mm=round(extent.line_count * setup.line_pitch_mm, 3),
        width_deg=round(360 * width_fraction, 2) if setup.is_helical else None,
        width_mm=round(line_length_mm * width_fraction, 3) or None,
        first_line=extent.first_line,
        last_line=extent.last_line,
        first_position=extent.first_position,
        last_position=extent.last_position,
        lines=extent.line_count,
        positions=extent.position_count,
        nominal_std_um=_round_um(flaw.nominal_std_um),
        support=round(flaw.support, 2),
        weak_support=flaw.support < WEAK_SUPPORT_THRESHOLD,
    )


def _summarize_indication(indication: Indication, asset: str) -> str:
    location = f"at line {indication.line}, position {indication.position}"
    if indication.depth_um is None:
        return f"Unsized indication in {asset}: no echo gives its depth, {location}"
    size = f"{abs(indication.depth_um):.0f} um {'deep' if indication.depth_um > 0 else 'high'}"
    if indication.classification == Classification.BORDERLINE:
        return f"Borderline flaw in {asset}: {size} (standard deviation {indication.depth_std_um} um), {location}"
    return f"Flaw in {asset}: {size}, {location}"


def build_flaw_alert(indication: Indication, header: BlockHeader) -> Alert:
    """Return the alert for `indication`. `header` is that of the block which completed it, and gives the time."""
    depth_um = indication.depth_um
    return Alert(
        id=compute_stable_id(header.inspection, indication.line, indication.position),
        state="firing",
        kind=AlertKind.FLAW.value,
        asset=header.asset,
        onset=format_timestamp(header.time),
        time=format_timestamp(header.time),
        severity="warning",
        score=1.0 if depth_um is None else round(abs(depth_um) / header.setup.reporting_limit_um, 3),
        summary=_summarize_indication(indication, header.asset),
        model=METHOD_VERSION,
        deviations={} if depth_um is None else {"depth_um": depth_um},
        details={
            "inspection": header.inspection,
            **asdict(indication),
            "classification": indication.classification.value,
        },
    )


def build_coverage_alert(coverage: float, lines: range, header: BlockHeader) -> Alert:
    """Return the alert that only the fraction `coverage` of `lines` was inspected. `header` gives the time."""
    return Alert(
        id=compute_stable_id(header.inspection, "coverage"),
        state="firing",
        kind=AlertKind.COVERAGE.value,
        asset=header.asset,
        onset=format_timestamp(header.time),
        time=format_timestamp(header.time),
        severity="warning",
        score=round((1 - coverage) / (1 - MIN_COVERAGE), 3),
        summary=f"Poor coverage of {header.asset}: {coverage:.1%} of lines {lines[0]} to {lines[-1]} was inspected",
        model=METHOD_VERSION,
        details={
            "inspection": header.inspection,
            "coverage": round(coverage, 4),
            "first_line": lines[0],
            "last_line": lines[-1],
        },
    )
