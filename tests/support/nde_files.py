"""Writes `.nde` files of versions 3 and 4, with the keys that the format's specification gives."""

from dataclasses import dataclass, field

import h5py
import numpy as np
import orjson

WATER_SPEED_M_S = 1480
STEEL_SPEED_M_S = 5900
WATER_WEDGE = {"angleBeamWedge": {"longitudinalVelocity": WATER_SPEED_M_S}}
PLASTIC_WEDGE = {"angleBeamWedge": {"longitudinalVelocity": 2330}}
FULL_SCALE = 16383
HAS_DATA = 1
SATURATED = 2
NO_SYNCHRO = 4


def build_gate(name, start_us, stop_us, mode="Pulse"):
    timing = {"start": start_us * 1e-6, "length": (stop_us - start_us) * 1e-6}
    return {"id": 0, "name": name, "threshold": 20, "synchronization": {"mode": mode}, **timing}


def simulate_echoes(arrivals_us, amplitude, first_sample_us=10):
    """Return an A-scan of 320 samples at 100 MHz for each of `arrivals_us`. `amplitude` is a fraction of full scale."""
    lag_us = first_sample_us + np.arange(320) / 100 - np.asarray(arrivals_us)[..., None]
    return (amplitude * FULL_SCALE * np.exp(-((lag_us / 0.07) ** 2)) * np.cos(30 * np.pi * lag_us)).astype(np.int16)


@dataclass
class NdeFile:
    """A raster of steel, sampled at 100 MHz. Each group has the same settings."""

    amplitudes_by_group: dict
    statuses: np.ndarray | int = HAS_DATA
    wedge: dict | None = field(default_factory=WATER_WEDGE.copy)
    gates: list = field(default_factory=list)
    software_gates: list | None = None
    acquisition: dict = field(default_factory=dict)
    first_sample_us: float = 10
    position_axis: dict = field(default_factory=lambda: {"axis": "VCoordinate", "resolution": 2e-4})

    def write(self, path, version):
        setup = {"version": f"{version}.1.0", "groups": []}
        if self.wedge:  # The probe's wedge is not the first in the list.
            setup["probes"] = [{"id": 3, "wedgeAssociation": {"wedgeId": 1}}]
            setup["wedges"] = [{"id": 0, "angleBeamWedge": {"longitudinalVelocity": 2700}}, {"id": 1, **self.wedge}]
        with h5py.File(path, "w") as file:
            for group_id, (name, amplitudes) in enumerate(self.amplitudes_by_group.items()):
                describe_group = self._describe_group_v3 if version == 3 else self._describe_group_v4
                group, amplitude_path, status_path = describe_group(group_id)
                setup["groups"].append({"id": group_id, "name": name, **group})
                file[amplitude_path] = amplitudes
                file[status_path] = np.full(amplitudes.shape[:2], self.statuses, np.uint8)
            file["Domain/Setup" if version == 3 else "Public/Setup"] = orjson.dumps(setup)
            if version == 3:
                file.attrs["Date created"] = np.bytes_("2024-01-01T01:00:00+0100")
            else:
                file["Properties"] = orjson.dumps({"file": {"creationDate": "2024-01-01T01:00:00+01:00"}})
        return path

    def _describe_common_objects(self):
        dimensions = [
            {"axis": "UCoordinate", "resolution": 5e-4, "offset": 0.015},
            self.position_axis,
            {"axis": "Ultrasound", "resolution": 1e-8, "offset": self.first_sample_us * 1e-6},
        ]
        flags = {"hasData": HAS_DATA, "saturated": SATURATED, "noSynchro": NO_SYNCHRO}
        acquisition = {"pulseEcho": {"probeId": 3}, "velocity": STEEL_SPEED_M_S, "gates": self.gates}
        return dimensions, flags, acquisition | self.acquisition

    def _describe_group_v3(self, group_id):
        dimensions, flags, acquisition = self._describe_common_objects()
        if self.software_gates:
            acquisition["softwareProcess"] = {"gates": self.software_gates}
        prefix = f"/Domain/DataGroups/{group_id}/Datasets/0"
        amplitude = {
            "path": f"{prefix}/Amplitude",
            "dimensions": dimensions,
            "dataSampling": {"min": -FULL_SCALE, "max": FULL_SCALE},
            "dataValue": {"min": -100, "max": 100},
        }
        status = {"path": f"{prefix}/Status", "dataValue": flags}
        ascan = {"velocity": acquisition["velocity"], "amplitude": amplitude, "status": status}
        return {"ut": acquisition, "dataset": {"ascan": ascan}}, amplitude["path"], status["path"]

    def _describe_group_v4(self, group_id):
        dimensions, flags, acquisition = self._describe_common_objects()
        processes = [{"id": 0, "ultrasonicConventional": acquisition}]
        if self.software_gates:
            processes.append({"id": 1, "ultrasonicGates": self.software_gates})
        prefix = f"/Public/Groups/{group_id}/Datasets"
        scale = {"min": -FULL_SCALE, "max": FULL_SCALE, "unitMin": -100, "unitMax": 100}
        amplitude = {"id": 0, "dataClass": "AScanAmplitude", "dimensions": dimensions, "dataValue": scale}
        status = {"id": 1, "dataClass": "AScanStatus", "path": f"{prefix}/1-AScanStatus", "dataValue": flags}
        return {"datasets": [amplitude, status], "processes": processes}, f"{prefix}/0-AScanAmplitude", status["path"]
