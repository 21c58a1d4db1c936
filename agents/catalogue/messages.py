"""What the catalogue publishes: descriptions of fault types, and alert updates that carry an episode's type."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offnominal.agents.alert import Alert
from offnominal.agents.catalogue.entries import CatalogueEntry, EvictedEpisodeSummary
from offnominal.agents.engines.alerts import select_contributions
from offnominal.agents.engines.model import Model

MAX_LISTED_EPISODES = 100
SIGNATURE_EPISODE_COUNT = 25  # a type's signature is the median over this many of its latest episodes
MAX_SUMMARY_ASSETS = 3

FaultTypeDescription = dict[str, Any]
"""The value of a record of the fault-types topic; docs/reference.md describes its fields."""


def build_type_description(
    model: Model,
    engine_type: str,
    type_id: str,
    name: str | None,
    members: Sequence[CatalogueEntry],
    evicted: EvictedEpisodeSummary,
) -> FaultTypeDescription:
    """Describe a fault type.

    Args:
        model: Provides the signals and their noise levels.
        engine_type: The engine type to which the fault type belongs.
        type_id: Its public ID.
        name: The name that an operator gave it, if any.
        members: Its entries, at least one, in order of sequence number.
        evicted: The summary of its evicted entries.
    """
    totals = evicted + EvictedEpisodeSummary.from_entries(members)
    latest = members[-1]
    if latest.is_sensor_fault:
        signature = latest.exemplar.alert.deviations
    else:
        signature = _compute_median_signature(model, members[-SIGNATURE_EPISODE_COUNT:])
    return {
        "id": type_id,
        "kind": "sensor" if latest.is_sensor_fault else "component",
        "signature": signature,
        "episodes": totals.episode_count,
        "latest_episodes": [member.episode_id for member in members[-MAX_LISTED_EPISODES:]],
        "assets": totals.assets,
        "first_seen": totals.timestamps[0],
        "last_seen": totals.timestamps[-1],
        "name": name,
        "engine_type": engine_type,
    }


def build_alert_update(entry: CatalogueEntry, fault_type: FaultTypeDescription | None) -> Alert:
    """Return the `updated` alert which says that the episode `entry` has `fault_type`, or has no type if None."""
    alert = entry.exemplar.alert
    details = {"former_type": entry.former_type, "fault_name": None, "new_type": False, "other_episodes": 0}
    update = replace(
        alert, state="updated", source="catalogue", fault_type=None, details=alert.details | entry.prediction | details
    )
    if fault_type is None:
        return update
    other_episode_count = fault_type["episodes"] - 1
    type_details = {
        "fault_name": fault_type["name"],
        "new_type": not other_episode_count and not fault_type["name"],
        "other_episodes": other_episode_count,
    }
    return replace(
        update,
        fault_type=fault_type["id"],
        summary=_format_summary(alert, fault_type),
        details=update.details | type_details,
    )


def _compute_median_signature(model: Model, entries: Sequence[CatalogueEntry]) -> dict[str, float]:
    signals = model.columns.signals
    signatures = [[entry.exemplar.signature.get(signal, 0) for signal in signals] for entry in entries]
    median = np.median(signatures, axis=0)
    return select_contributions(signals, median, np.abs(median) / model.scatter)


def _format_summary(alert: Alert, fault_type: FaultTypeDescription) -> str:
    summary = f"{fault_type['name']}. {alert.summary}" if fault_type["name"] else alert.summary
    if fault_type["episodes"] == 1:
        return f"{summary}. The first of its type"
    other_assets = [asset for asset in fault_type["assets"] if asset != alert.asset]
    asset_list = ", ".join(other_assets[:MAX_SUMMARY_ASSETS]) if other_assets else "this asset"
    if len(other_assets) > MAX_SUMMARY_ASSETS:
        asset_list += " and more"
    return f"{summary}. The same fault as on {asset_list}"
