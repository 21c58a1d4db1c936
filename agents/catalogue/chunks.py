"""The catalogue's checkpoint: one chunk per entry, one per summary of evicted episodes, and one for the aliases."""

from typing import Any

from offnominal.agents.catalogue.aliases import FaultTypeAliases
from offnominal.agents.catalogue.catalogue import ALIASES_KEY, StateItem
from offnominal.agents.catalogue.entries import CatalogueEntry, EvictedEpisodeSummary
from offnominal.agents.engines.exemplars import decode_exemplar, decode_sample, encode_episode_message
from offnominal.agents.serialization import StorageFormat

FORMAT = StorageFormat("catalogue entry", version=1)


def serialize_chunk(item: StateItem) -> bytes:
    """Return the chunk that stores `item`."""
    fields: dict[str, Any]
    match item:
        case FaultTypeAliases():
            fields = {"names": item.names, "merged": item.merged_into}
        case EvictedEpisodeSummary():
            fields = {"episodes": item.episode_count, "assets": item.assets, "times": item.timestamps}
        case CatalogueEntry():
            fields = {
                "exemplar": encode_episode_message(item.exemplar),
                "number": item.sequence_number,
                "fault_type": item.fault_type,
                "typed": item.type_assigned_at,
                "former_type": item.former_type,
                "verdict": item.prediction,
                "trail": [encode_episode_message(sample) for sample in item.samples],
            }
    return FORMAT.serialize(fields)


def deserialize_chunk(key: str, data: bytes) -> StateItem:
    """Return the item that the chunk `data` stores under `key`."""
    fields = FORMAT.deserialize(data).metadata
    if key == ALIASES_KEY:
        return FaultTypeAliases(names=fields["names"], merged_into=fields["merged"])
    # Either key identifies a summary, so that the error names the other one if it is missing.
    if "episodes" in fields or "assets" in fields:
        return EvictedEpisodeSummary(
            episode_count=fields["episodes"], assets=fields["assets"], timestamps=fields["times"]
        )
    return CatalogueEntry(
        exemplar=decode_exemplar(fields.get_object("exemplar")),
        sequence_number=fields["number"],
        fault_type=fields["fault_type"],
        type_assigned_at=fields["typed"],
        former_type=fields["former_type"],
        prediction=fields["verdict"],
        samples=[decode_sample(sample) for sample in fields.get_objects("trail")],
    )
