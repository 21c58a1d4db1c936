"""Fault type IDs, which stay stable while clusters grow, merge and split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mode
from typing import TypeGuard

from offnominal.agents.catalogue.entries import CatalogueEntry
from offnominal.agents.identifiers import compute_stable_id

SENSOR_TYPE_PREFIX = "sensor-"
COMPONENT_TYPE_PREFIX = "type-"
TYPE_ID_DIGITS = 8
VOTING_MEMBER_COUNT = 5  # the oldest members of a type, whose majority decides which cluster keeps its ID


def compute_sensor_type_id(engine_type: str, signal: str | None) -> str:
    """Return the ID that all faults of the sensor `signal` share within `engine_type`."""
    return SENSOR_TYPE_PREFIX + compute_stable_id(engine_type, signal or "")[:TYPE_ID_DIGITS]


def match_clusters_to_types(
    entries: Sequence[CatalogueEntry], labels: Sequence[int], sequence_number: int
) -> list[tuple[CatalogueEntry, str]]:
    """Choose a type ID for each cluster, changing as few IDs as possible. `entries` are not modified.

    In a merge, the ID with the most members survives. In a split, the ID stays with the majority of the type's
    oldest members. The other cluster gets back the ID that it had before a merge, or else a new one.

    Args:
        entries: The clustered episodes.
        labels: The cluster label of each entry.
        sequence_number: That of the exemplar being added. Its entry, which may just have moved to another cluster,
            counts as the newest member of its type.

    Returns:
        Every entry with its type ID, or an empty list if clusters and types already correspond one to one.
    """
    if _are_clusters_types(entries, labels):
        return []
    oldest_first = sorted(
        range(len(entries)),
        key=lambda index: (entries[index].sequence_number == sequence_number, entries[index].type_assigned_at),
    )
    members_by_label = defaultdict(list)
    labels_by_type = defaultdict(list)
    for index in oldest_first:
        members_by_label[labels[index]].append(entries[index])
        labels_by_type[entries[index].fault_type].append(labels[index])
    owner_labels = {type_id: mode(votes[:VOTING_MEMBER_COUNT]) for type_id, votes in labels_by_type.items()}

    used_ids = set(owner_labels)
    assignments: list[tuple[CatalogueEntry, str]] = []
    for label, members in members_by_label.items():
        type_counts = Counter(member.fault_type for member in members)
        owned_ids = [type_id for type_id, _ in type_counts.most_common() if owner_labels[type_id] == label]
        former_ids = [member.former_type for member in members if member.former_type not in used_ids]
        new_id = COMPONENT_TYPE_PREFIX + compute_stable_id(members[0].episode_id, sequence_number)[:TYPE_ID_DIGITS]
        chosen_id = next(filter(_is_component_type, owned_ids + former_ids), new_id)
        used_ids.add(chosen_id)
        assignments += [(member, chosen_id) for member in members]
    return assignments


def _is_component_type(type_id: str | None) -> TypeGuard[str]:
    return type_id is not None and type_id.startswith(COMPONENT_TYPE_PREFIX)


def _are_clusters_types(entries: Sequence[CatalogueEntry], labels: Sequence[int]) -> bool:
    """Return whether the clusters and the component types correspond one to one."""
    pairs = set(zip((entry.fault_type for entry in entries), labels, strict=True))
    component_ids = {type_id for type_id, _ in pairs if _is_component_type(type_id)}
    return len(pairs) == len(set(labels)) == len(component_ids)
