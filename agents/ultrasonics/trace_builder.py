"""The traces of each completed strip, with the inspection's running coverage."""

from typing import NamedTuple

import numpy as np

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup, BlockHeader
from offnominal.agents.ultrasonics.results import WEAK_SUPPORT_THRESHOLD, AscanStatus, Trace
from offnominal.models.arrays import Array, select_rows
from offnominal.models.ultrasonics.depth import convert_um_to_tof

MAX_EXTRAPOLATED_STD_UM = 40.0
"""Where there is no echo, a nominal surface with a larger standard deviation is reported as NaN."""
TOF_DECIMALS = 6
SUPPORT_DECIMALS = 2
COVERAGE_DECIMALS = 6
AMPLITUDE_DIGITS = 3
GATE_MARGIN_SAMPLES = 16
"""Without `gate_us`, a line's reported gate extends this far beyond its earliest and latest picks."""
# Indexed by is_inspected + is_nominal. An object array shares three strings instead of creating one for each A-scan.
_STATUS_NAMES = np.array(
    [AscanStatus.NOT_INSPECTED.value, AscanStatus.ANOMALOUS.value, AscanStatus.NOMINAL.value], object
)


class TraceValues(NamedTuple):
    """What a strip's traces are built from, in arrays of shape `(n_lines, ascans_per_line)`, NaN where unknown."""

    tof_us: Array
    nominal_distance_um: Array
    nominal_std_um: Array
    support: Array
    amplitude: Array
    wall_thickness_um: Array
    is_clipped: Array
    is_nominal: Array
    is_flaw: Array
    """Such an A-scan is anomalous, even if it has no echo."""


def _round_amplitudes(amplitude: Array) -> Array:
    """Return `amplitude` rounded to `AMPLITUDE_DIGITS` digits of its maximum, whatever its unit."""
    maximum = np.fmax.reduce(amplitude, initial=0)
    return amplitude.astype(float).round(AMPLITUDE_DIGITS - int(np.ceil(np.log10(maximum or 1))))


def _get_gate(tof_us: Array, setup: AcquisitionSetup) -> tuple[float, float] | None:
    if np.isnan(tof_us).all():
        return None
    margin_us = GATE_MARGIN_SAMPLES / setup.sample_rate_hz * 1e6
    start_us = max(float(np.nanmin(tof_us)) - margin_us, setup.delay_us)
    return setup.gate_us or (round(start_us, 3), round(float(np.nanmax(tof_us)) + margin_us, 3))


class TraceBuilder:
    """Builds the traces of one inspection in line order. `inspected_count` counts the inspected A-scans so far."""

    def __init__(self) -> None:
        self.inspected_count = 0

    def build_traces(
        self, header: BlockHeader, first_line: int, values: TraceValues, *, end_index: int, has_ended: bool
    ) -> list[Trace]:
        """Return a trace for each line of a strip that starts before `end_index`.

        Args:
            header: The header of the latest block.
            first_line: The number of the strip's first line.
            values: The strip's values.
            end_index: One more than the highest A-scan index received.
            has_ended: Whether no more blocks will follow.
        """
        ascans_per_line = header.setup.ascans_per_line
        traces = []
        for row in range(len(values.tof_us)):
            start_index = (first_line + row) * ascans_per_line
            if start_index >= end_index:
                break
            line_values = select_rows(TraceValues(*(array[row] for array in values)), slice(end_index - start_index))
            is_last = has_ended and start_index + ascans_per_line >= end_index
            traces.append(self._build_trace(header, first_line + row, line_values, is_last))
        return traces

    def _build_trace(self, header: BlockHeader, line: int, values: TraceValues, is_last: bool) -> Trace:
        setup = header.setup
        has_echo = np.isfinite(values.tof_us)
        is_inspected = (has_echo & np.isfinite(values.nominal_distance_um)) | values.is_flaw
        self.inspected_count += int(np.count_nonzero(is_inspected))
        is_unknown = ~has_echo & (values.nominal_std_um > MAX_EXTRAPOLATED_STD_UM)
        nominal_um = np.where(is_unknown, np.nan, [values.nominal_distance_um, values.nominal_std_um])
        nominal_tof_us, nominal_std_us = convert_um_to_tof(nominal_um, setup.sound_speed_m_s).round(TOF_DECIMALS)
        return Trace(
            asset=header.asset,
            inspection=header.inspection,
            line=line,
            tof_us=values.tof_us.round(TOF_DECIMALS),
            nominal_tof_us=nominal_tof_us,
            nominal_std_us=nominal_std_us,
            status=_STATUS_NAMES[is_inspected * (1 + (values.is_nominal & ~values.is_flaw))].tolist(),
            support=values.support.round(SUPPORT_DECIMALS),
            weak_support=values.support < WEAK_SUPPORT_THRESHOLD,
            coverage=round(self.inspected_count / (line * setup.ascans_per_line + len(has_echo)), COVERAGE_DECIMALS),
            last=is_last,
            sound_speed_m_s=setup.sound_speed_m_s,
            amplitude=_round_amplitudes(values.amplitude),
            wall_thickness_um=np.where(has_echo, values.wall_thickness_um, np.nan).astype(float).round(),
            gate_us=_get_gate(values.tof_us, setup),
            clipped_count=int(np.count_nonzero(values.is_clipped & has_echo)),
        )
