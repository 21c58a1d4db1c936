"""The handler of the episodes topic, which connects a `Catalogue` to records, commands and checkpoints."""

from collections.abc import Iterator, Mapping, Sequence

from offnominal.agents.catalogue.catalogue import Catalogue, CatalogueUpdate
from offnominal.agents.catalogue.chunks import deserialize_chunk, serialize_chunk
from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.commands import DEFAULT_ENGINE_TYPE, Command, MergeTypesCommand, NameTypeCommand
from offnominal.agents.engines.exemplars import EpisodeSample, parse_episode_message
from offnominal.agents.engines.model import Model
from offnominal.agents.handler import DeadLetter, GaugeSample, HandlerOutput, OutputRecord, PartitionHandler, Record
from offnominal.agents.topics import Topic
from offnominal.models.errors import InvalidRecordError


class CatalogueHandler(PartitionHandler):
    """Reads episode messages, and writes to the alerts and fault-types topics. The arguments are `Catalogue`'s."""

    def __init__(
        self, model: Model, classifier: Classifier | None = None, engine_type: str = DEFAULT_ENGINE_TYPE
    ) -> None:
        self.catalogue = Catalogue(model, classifier, engine_type)

    def handle(self, records: Sequence[Record]) -> HandlerOutput:
        output = HandlerOutput()
        for record in records:
            try:
                message = parse_episode_message(record.value or b"")
            except InvalidRecordError as error:
                output.dead_letters.append(DeadLetter(record, error.reason, str(error)))
                continue
            if isinstance(message, EpisodeSample):
                self.catalogue.add_sample(message)
            else:
                output.records += _build_records(self.catalogue.add_exemplar(message))
        return output

    def apply_command(self, command: Command) -> HandlerOutput:
        match command:
            case NameTypeCommand():
                update = self.catalogue.name_type(command.fault_type, command.name)
            case MergeTypesCommand():
                update = self.catalogue.merge_types(command.fault_type, command.into)
            case _:
                return HandlerOutput()
        return HandlerOutput(_build_records(update))

    def collect_gauges(self, now: float) -> Iterator[GaugeSample]:
        yield GaugeSample("catalogue_exemplars", (), len(self.catalogue.entries))
        yield GaugeSample("fault_types", (), self.catalogue.count_types())

    def snapshot(self) -> HandlerOutput:
        items = self.catalogue.pop_changed_items()
        chunks = {key: None if item is None else serialize_chunk(item) for key, item in items.items()}
        return HandlerOutput(chunks=chunks)

    def restore(self, chunks: Mapping[str, bytes]) -> None:
        self.catalogue.restore_items({key: deserialize_chunk(key, data) for key, data in chunks.items()})


def _build_records(update: CatalogueUpdate) -> list[OutputRecord]:
    alerts = [OutputRecord(Topic.ALERTS, alert.asset, alert) for alert in update.alerts]
    fault_types = [OutputRecord(Topic.FAULT_TYPES, type_id, message) for type_id, message in update.fault_types.items()]
    return alerts + fault_types
