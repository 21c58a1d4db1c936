"""Which echo of an `.nde` scan to follow, and the sound speed of the medium before it.

A depth is a time difference multiplied by that speed. Under a liquid, the echo is the interface echo and the speed is
the liquid's. Under a solid wedge, the echo comes from inside the specimen and the speed is the specimen's. Where the
file does not determine the echo or the medium, the user is asked, because the two speeds differ up to fourfold.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from offnominal.agents.ultrasonics.blocks import Microseconds, PositiveFloat
from offnominal.daemon.ultrasonics.scan_formats.nde_metadata import JsonObject, NdeGroup
from offnominal.models.arrays import Array
from offnominal.models.errors import InputFileError
from offnominal.models.ultrasonics.tof_picking import MIN_SAMPLES

MAX_LIQUID_SPEED_M_S = 2000
"""Water, oil and glycerine are slower, and wedge plastics are faster. Version 3 describes a water path as a wedge."""
INTERFACE_GATE_NAMES = ("i", "gate i", "if", "gate if", "interface", "interface gate")
MIN_CROSSING_FRACTION = 0.25
"""Instruments also store gates that are switched off. A gate is in use if this fraction of the A-scans cross it."""


class EchoOverrides(BaseModel):
    """The fields of the user's setup that determine the echo. An explicit null `gate_us` disables the file's gates."""

    sound_speed_m_s: PositiveFloat | None = None
    gate_us: tuple[Microseconds, Microseconds] | None = None


class Gate(NamedTuple):
    """An interval on the A-scans' time axis, and a threshold in percent of screen height."""

    name: str
    start_us: float
    stop_us: float
    threshold_percent: float = 0

    @property
    def is_interface(self) -> bool:
        return self.name.casefold() in INTERFACE_GATE_NAMES

    def intersect(self, start_us: float, stop_us: float) -> Self:
        """Return the part of the gate from `start_us` to `stop_us`."""
        return self._replace(start_us=max(start_us, self.start_us), stop_us=min(stop_us, self.stop_us))


def _parse_gate(gate: JsonObject) -> Gate:
    """Return the gate's interval. If each beam has its own, return the interval that contains them all."""
    starts = np.array(gate["starts"] if "starts" in gate else gate["start"])
    stops = starts + (gate["lengths"] if "lengths" in gate else gate["length"])
    name = gate.get("name", f"Gate {gate['id']}")
    return Gate(name, round(1e6 * float(starts.min()), 6), round(1e6 * float(stops.max()), 6), gate["threshold"])


def _is_liquid(speed_m_s: float | None) -> bool:
    return speed_m_s is not None and speed_m_s < MAX_LIQUID_SPEED_M_S


class EchoSelector:
    """Chooses the gate and the sound speeds of a group.

    Args:
        group: The metadata.
        ascans: A sample of the A-scans that have data, shape `(n_ascans, n_samples)`.
        times_us: The time of each sample, shape `(n_samples,)`.
    """

    def __init__(self, group: NdeGroup, ascans: Array, times_us: Array) -> None:
        self._group = group
        self._times_us = times_us
        self._amplitudes_percent = np.abs(np.interp(ascans, *group.scale) if group.scale else ascans.astype(float))
        self._beams = group.acquisition.get("beams", [])
        speeds = (group.wedge.get("longitudinalVelocity"), group.specimen_speed_m_s)
        self._liquid_speed_m_s = next(filter(_is_liquid, speeds), None)
        gates = [_parse_gate(gate) for gate in group.gates if gate["synchronization"].get("mode", "Pulse") == "Pulse"]
        self._gates = sorted(filter(self._is_crossed, gates), key=lambda gate: gate.start_us)
        self._interface_gate = next((gate for gate in self._gates if gate.is_interface), None)

    def select_setup_fields(self, overrides: EchoOverrides) -> tuple[dict[str, Any], list[str]]:
        """Return the gate and the speeds that complete `overrides`, and sentences that give their sources.

        Raises:
            InputFileError: The file does not determine a field that `overrides` lacks.
        """
        fields: dict[str, Any] = {}
        notes = []
        speed_m_s = overrides.sound_speed_m_s
        is_immersed = _is_liquid(speed_m_s or self._liquid_speed_m_s)
        if "gate_us" in overrides.model_fields_set:
            gate = Gate("gate_us", *overrides.gate_us) if overrides.gate_us else None
        elif gate := self._select_interface_gate() if is_immersed else self._select_specimen_gate():
            fields["gate_us"] = self._widen_gate(gate)
            notes.append(f"The echo is searched in the file's {gate.name!r}.")
        if speed_m_s is None:
            fields["sound_speed_m_s"] = self._select_sound_speed(gate)
            medium = "the couplant" if is_immersed else "the specimen, along the beam"
            notes.append(f"Depths use the file's sound speed of {fields['sound_speed_m_s']:g} m/s, that of {medium}.")
        is_normal_beam = not any(beam.get("refractedAngle") for beam in self._beams)
        if not is_normal_beam:
            notes.append("The beam is angled, so a depth is a change in an echo's path. This is not a weld inspection.")
        if is_immersed and is_normal_beam and not _is_liquid(self._group.specimen_speed_m_s):
            fields["wall_sound_speed_m_s"] = self._group.specimen_speed_m_s
        return fields, notes

    def _is_crossed(self, gate: Gate) -> bool:
        is_inside = (self._times_us >= gate.start_us) & (self._times_us < gate.stop_us)
        crossing_count = (self._amplitudes_percent[:, is_inside] >= gate.threshold_percent).any(1).sum()
        return bool(crossing_count > MIN_CROSSING_FRACTION * len(self._amplitudes_percent))

    def _get_surface_time_us(self) -> float | None:
        """Return the nominal time of the interface echo. It is 0 if the instrument subtracts the delay before it."""
        if self._group.acquisition.get("wedgeDelay") or any(beam.get("beamDelay") for beam in self._beams):
            return 0
        wedge = self._group.wedge
        return 2e6 * wedge["nominalHeight"] / wedge["longitudinalVelocity"] if "nominalHeight" in wedge else None

    def _contains_surface_time(self, start_us: float, stop_us: float) -> bool:
        surface_time_us = self._get_surface_time_us()
        return surface_time_us is not None and start_us < surface_time_us < stop_us

    def _select_interface_gate(self) -> Gate | None:
        if self._interface_gate or not self._gates:
            return self._interface_gate
        gate = self._gates[0]
        has_earlier_echo = self._is_crossed(gate._replace(start_us=-np.inf, stop_us=gate.start_us))
        if has_earlier_echo and not self._contains_surface_time(gate.start_us, gate.stop_us):
            raise InputFileError(
                f"it has no interface gate, and an echo precedes its {gate.name!r} ({gate.start_us:g} to "
                f"{gate.stop_us:g} us), which may be on the back wall; give the interface echo's gate_us in --setup"
            )
        return gate

    def _select_specimen_gate(self) -> Gate | None:
        return next((gate for gate in self._gates if not gate.is_interface), None)

    def _select_sound_speed(self, gate: Gate | None) -> float:
        start_us = max(self._times_us[0], gate.start_us if gate else -np.inf)
        stop_us = min(self._times_us[-1], gate.stop_us if gate else np.inf)
        specimen_speed_m_s = self._group.specimen_speed_m_s
        if self._liquid_speed_m_s:
            if self._liquid_speed_m_s == specimen_speed_m_s or self._is_interface_first(gate, start_us, stop_us):
                return self._liquid_speed_m_s
        elif specimen_speed_m_s and self._group.wedge and self._get_surface_time_us() == 0 and start_us >= 0:
            return specimen_speed_m_s
        raise InputFileError(
            f"it does not determine the medium before the echo between {start_us:g} and {stop_us:g} us; give "
            f"sound_speed_m_s in --setup: the couplant's for the interface echo (about 1480 in water), or the "
            f"specimen's for an echo inside it (the file's velocity, {specimen_speed_m_s})"
        )

    def _is_interface_first(self, gate: Gate | None, start_us: float, stop_us: float) -> bool:
        """Return whether the first echo from `start_us` to `stop_us`, the recorded part of `gate`, is the interface."""
        if self._interface_gate:
            return self._is_crossed(self._interface_gate.intersect(start_us, stop_us))
        if self._get_surface_time_us() is None:
            return gate is None or gate in self._gates
        return self._contains_surface_time(start_us, stop_us)

    def _widen_gate(self, gate: Gate) -> tuple[float, float]:
        """Return the interval of `gate`, extended if it has fewer samples than the picker needs."""
        min_length_us = (MIN_SAMPLES + 1) * float(self._times_us[1] - self._times_us[0])
        start_us = min(max(gate.start_us, float(self._times_us[0])), float(self._times_us[-1]) - min_length_us)
        return round(start_us, 6), round(max(gate.stop_us, start_us + min_length_us), 6)
