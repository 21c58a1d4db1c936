"""The JSON metadata of an `.nde` file, in one form for versions 3 and 4. The format uses SI units.

Evident publishes the specification as the NDE Open File Format.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import h5py
import numpy as np
import orjson

from offnominal.models.errors import InputFileError

JsonObject = dict[str, Any]

SETUP_PATH_V3 = "Domain/Setup"
SETUP_PATH_V4 = "Public/Setup"
SUPPORTED_MAJOR_VERSIONS = ("3", "4")


class AmplitudeScale(NamedTuple):
    """The linear map from sample values to percent of screen height."""

    sample_range: tuple[float, float]
    percent_range: tuple[float, float]


@dataclass(frozen=True)
class NdeGroup:
    """A group of A-scans. The JSON objects have the same keys in both versions."""

    name: str
    amplitude: JsonObject
    """Has the HDF5 `path` of the samples, and their `dimensions`."""
    status: JsonObject | None
    """Has the HDF5 `path` of each A-scan's flags, and their bit masks in `dataValue`."""
    scale: AmplitudeScale | None
    acquisition: JsonObject
    """The conventional or phased array process that recorded the A-scans."""
    gates: list[JsonObject]
    wedge: JsonObject
    """The probe's `angleBeamWedge` or `fluidColumn`. It is empty if the file has neither."""
    specimen_speed_m_s: float | None


def _parse_json(dataset: h5py.Dataset) -> Any:
    return orjson.loads(np.asarray(dataset[()]).item())


def _find_value(objects: Iterable[JsonObject], *keys: str) -> Any:
    """Return the value of the first of `keys` in the first of `objects` that has one, or None."""
    return next((item[key] for item in objects for key in keys if key in item), None)


def _find_wedge(setup: JsonObject, acquisition: JsonObject) -> JsonObject:
    pattern = _find_value([acquisition], "pulseEcho", "pitchCatch", "tandem", "tofd") or {}
    probe_id = _find_value([pattern], "probeId", "receiverProbeId")
    probes = [probe for probe in setup.get("probes", []) if probe_id in (probe["id"], None)]
    wedge_id = (_find_value(probes, "wedgeAssociation") or {}).get("wedgeId")
    wedges = [wedge for wedge in setup.get("wedges", []) if wedge_id in (wedge["id"], None)]
    if len(wedges) != 1:
        return {}
    return _find_value(wedges, "fluidColumn", "angleBeamWedge") or {}


def _get_group_name(group: JsonObject) -> str:
    return str(group.get("name", group["id"]))


def _parse_groups_v3(setup: JsonObject) -> Iterator[NdeGroup]:
    for group in setup["groups"]:
        if not (ascan := group.get("dataset", {}).get("ascan")):
            continue
        acquisition = _find_value([group], "paut", "ut") or {}
        amplitude = ascan["amplitude"]
        beams = _find_value(amplitude["dimensions"], "beams") or []
        scale = None
        if (samples := amplitude.get("dataSampling")) and (percent := amplitude.get("dataValue")):
            scale = AmplitudeScale((samples["min"], samples["max"]), (percent["min"], percent["max"]))
        yield NdeGroup(
            name=_get_group_name(group),
            amplitude=amplitude,
            status=ascan.get("status"),
            scale=scale,
            acquisition=acquisition,
            gates=_find_value([acquisition.get("softwareProcess", {}), acquisition], "gates") or [],
            wedge=_find_wedge(setup, acquisition),
            specimen_speed_m_s=_find_value([ascan, *beams, acquisition], "velocity"),
        )


def _find_dataset_v4(group: JsonObject, data_class: str) -> JsonObject | None:
    for dataset in group.get("datasets", []):
        if dataset.get("dataClass") == data_class:  # Its `path` is optional, because the format fixes it.
            return {"path": f"/Public/Groups/{group['id']}/Datasets/{dataset.get('id')}-{data_class}", **dataset}
    return None


def _list_processes_v4(setup: JsonObject, group: JsonObject, dataset: JsonObject) -> list[JsonObject]:
    """Return the processes of `group`, and then those of the other groups from which `dataset` is derived."""
    processes = group.get("processes", [])
    links = [
        *dataset.get("dataTransformations", []),
        *(link for item in processes for link in item.get("inputs") or []),
    ]
    source_ids = {link.get("groupId") for link in links} - {group["id"]}
    sources = [source for source in setup["groups"] if source["id"] in source_ids]
    return [*processes, *(process for source in sources for process in source.get("processes", []))]


def _parse_groups_v4(setup: JsonObject) -> Iterator[NdeGroup]:
    for group in setup["groups"]:
        if not (amplitude := _find_dataset_v4(group, "AScanAmplitude")):
            continue
        processes = _list_processes_v4(setup, group, amplitude)
        acquisition = _find_value(processes, "ultrasonicPhasedArray", "ultrasonicConventional") or {}
        values = amplitude["dataValue"]
        yield NdeGroup(
            name=_get_group_name(group),
            amplitude=amplitude,
            status=_find_dataset_v4(group, "AScanStatus"),
            scale=AmplitudeScale((values["min"], values["max"]), (values["unitMin"], values["unitMax"])),
            acquisition=acquisition,
            gates=_find_value([*reversed(processes), acquisition], "ultrasonicGates", "gates") or [],
            wedge=_find_wedge(setup, acquisition),
            specimen_speed_m_s=acquisition.get("velocity"),
        )


def read_groups(file: h5py.File) -> list[NdeGroup]:
    """Return the groups of `file` that have A-scans. Gates that were set in software replace the hardware's."""
    if SETUP_PATH_V4 not in file and SETUP_PATH_V3 not in file:
        raise InputFileError(f"it has neither /{SETUP_PATH_V4} nor /{SETUP_PATH_V3}; expected version 3 or 4 of .nde")
    is_version_4 = SETUP_PATH_V4 in file
    setup = _parse_json(file[SETUP_PATH_V4 if is_version_4 else SETUP_PATH_V3])
    if "version" in setup and setup["version"].partition(".")[0] not in SUPPORTED_MAJOR_VERSIONS:
        raise InputFileError(f"its version is {setup['version']!r}; expected version 3 or 4 of .nde")
    groups = list(_parse_groups_v4(setup) if is_version_4 else _parse_groups_v3(setup))
    if not groups:
        raise InputFileError("none of its groups has A-scans; C-scans and TFM images cannot be inspected")
    return groups


def read_creation_time(file: h5py.File) -> float | None:
    """Return the Unix time at which `file` was created, or None if it records none."""
    if "Properties" in file:
        date = _parse_json(file["Properties"]).get("file", {}).get("creationDate")
    else:
        date = np.asarray(file.attrs.get("Date created", "")).astype(str).item()
    return datetime.fromisoformat(date).timestamp() if date else None
