"""The catalogue of one engine type: its episodes, and the fault type of each.

A component fault's type is its cluster. An episode joins the clustering only when it is mature or resolved, because
an early, noisy signature could bridge two clusters. Until then it has the type of its nearest clustered episode.
A sensor fault's type depends only on the sensor.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from offnominal.agents.alert import Alert
from offnominal.agents.catalogue.aliases import FaultTypeAliases
from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.catalogue.clustering import EpisodeClusterer
from offnominal.agents.catalogue.entries import CatalogueEntry, EvictedEpisodeSummary
from offnominal.agents.catalogue.fault_types import SENSOR_TYPE_PREFIX, compute_sensor_type_id, match_clusters_to_types
from offnominal.agents.catalogue.messages import FaultTypeDescription, build_alert_update, build_type_description
from offnominal.agents.commands import DEFAULT_ENGINE_TYPE
from offnominal.agents.engines.episodes import MAX_SAMPLE_AGE
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, convert_to_scale
from offnominal.agents.engines.model import Model
from offnominal.models.arrays import Array

MAX_ENTRIES = 2000
MAX_SAMPLES_PER_EPISODE = 144
ALIASES_KEY = "naming"

StateItem = CatalogueEntry | EvictedEpisodeSummary | FaultTypeAliases
"""A unit of checkpointed state. Its key is the episode ID, the internal type ID or `ALIASES_KEY`, respectively."""


@dataclass(frozen=True)
class CatalogueUpdate:
    """The messages that result from a change of the catalogue."""

    alerts: list[Alert] = field(default_factory=list)
    fault_types: dict[str, FaultTypeDescription | None] = field(default_factory=dict)
    """By public ID. None means that the type has ceased to exist."""


class Catalogue:
    """Assigns fault types to episodes.

    Args:
        model: Provides the latent space in which episodes are clustered.
        classifier: If given, it adds classes and a novelty score to the alert updates.
        engine_type: The name of the engine type whose episodes these are.

    Attributes:
        entries: By episode ID, in order of sequence number.

    Raises:
        InvalidInputError: `classifier` needs a signal that `model` lacks.
    """

    def __init__(
        self, model: Model, classifier: Classifier | None = None, engine_type: str = DEFAULT_ENGINE_TYPE
    ) -> None:
        if classifier:
            classifier.check_signals(model)
        self._model = model
        self._classifier = classifier
        self._engine_type = engine_type
        self.entries: dict[str, CatalogueEntry] = {}
        self._clusterer = EpisodeClusterer(model)
        self._evicted_summaries: dict[str, EvictedEpisodeSummary] = {}  # by internal type ID
        self._aliases = FaultTypeAliases()
        self._changed_keys: set[str] = set()

    def add_exemplar(self, exemplar: Exemplar) -> CatalogueUpdate:
        """Add the episode of `exemplar`, or update it. Other episodes change type if clusters merge or split."""
        previously_clustered = list(self._clusterer.episode_ids)

        # Step 1: store the exemplar.
        entry = self._store_exemplar(exemplar)
        previous_type = entry.fault_type
        previous_class = entry.predicted_class

        # Step 2: classify the episode.
        self._classify_episode(entry)

        # Step 3: insert, move or remove its point in the clustering.
        is_clustered = self._update_clustering(entry)

        # Step 4: evict an entry if the catalogue is full.
        evicted_type = self._evict_if_full()

        # Step 5: assign fault types.
        have_points_changed = is_clustered or previously_clustered != self._clusterer.episode_ids
        retyped = self._assign_types(entry, is_clustered, have_points_changed)

        # Step 6: build the messages. The monitor's alerts carry no type, so an open episode's alert needs an update.
        affected_types = {previous_type, entry.fault_type, evicted_type}
        affected_types |= {type_id for other in retyped for type_id in (other.former_type, other.fault_type)}
        follows_monitor_alert = exemplar.announced and exemplar.alert.state != "resolved" and entry.fault_type
        if entry not in retyped and (follows_monitor_alert or entry.predicted_class != previous_class):
            return self._build_update([*retyped, entry], affected_types)
        return self._build_update(retyped, affected_types)

    def add_sample(self, sample: EpisodeSample) -> None:
        """Keep `sample` for the classifier, which reads it when the episode's next exemplar arrives."""
        entry = self.entries.get(sample.id)
        if self._classifier and entry and len(entry.samples) < MAX_SAMPLES_PER_EPISODE:
            entry.samples.append(sample)
            self._changed_keys.add(sample.id)

    def name_type(self, type_id: str, name: str) -> CatalogueUpdate:
        """Give the fault type `type_id` an operator's `name`."""
        public_id = self._aliases.get_public_id(type_id)
        self._aliases.names[public_id] = name
        self._changed_keys.add(ALIASES_KEY)
        return self._build_alias_update(public_id)

    def merge_types(self, source_id: str, target_id: str) -> CatalogueUpdate:
        """Publish the episodes of the fault type `source_id` under `target_id`, at an operator's request."""
        former_public_id = self._aliases.get_public_id(source_id)
        self._aliases.merge_types(source_id, target_id)
        self._changed_keys.add(ALIASES_KEY)
        return self._build_alias_update(former_public_id)

    def describe_type(self, public_id: str) -> FaultTypeDescription | None:
        """Return the description of the fault type `public_id`, or None if it has no entries."""
        members = self._get_members(public_id)
        if not members:
            return None
        evicted = EvictedEpisodeSummary()
        for type_id in self._aliases.get_internal_ids(public_id):
            evicted += self._evicted_summaries.get(type_id, EvictedEpisodeSummary())
        name = self._aliases.names.get(public_id)
        return build_type_description(self._model, self._engine_type, public_id, name, members, evicted)

    def count_types(self) -> int:
        """Return the number of public fault types. It may be called while another thread adds exemplars."""
        type_ids = {entry.fault_type for entry in list(self.entries.values())}
        return len({self._aliases.get_public_id(type_id) for type_id in type_ids if type_id})

    def compute_reachability_plot(self) -> tuple[Array, list[str | None]]:
        """Return the reachability distance and the internal type ID of each clustered episode, in OPTICS order."""
        result = self._clusterer.optics.compute_ordering()
        type_ids = [self.entries[self._clusterer.episode_ids[index]].fault_type for index in result.ordering]
        return result.reachability[result.ordering], type_ids

    def pop_changed_items(self) -> dict[str, StateItem | None]:
        """Return the state that changed since the last call, by key. None marks an item that was deleted."""
        items: dict[str, StateItem] = {**self._evicted_summaries, ALIASES_KEY: self._aliases, **self.entries}
        changed_items = {key: items.get(key) for key in self._changed_keys}
        self._changed_keys = set()
        return changed_items

    def restore_items(self, items: Mapping[str, StateItem]) -> None:
        """Load `items`, the latest value of each key of `pop_changed_items`, into an empty catalogue.

        The exemplars are encoded by this catalogue's model, whichever model produced them, and keep their types.
        """
        entries = []
        for key, item in items.items():
            match item:
                case FaultTypeAliases():
                    self._aliases = item
                case EvictedEpisodeSummary():
                    self._evicted_summaries[key] = item
                case CatalogueEntry():
                    entries.append(item)
        entries.sort(key=lambda entry: entry.sequence_number)
        self.entries = {entry.episode_id: entry for entry in entries}
        signatures = {entry.episode_id: self._compute_clustering_signature(entry) for entry in entries}
        self._clusterer.insert_episodes({key: value for key, value in signatures.items() if value is not None})

    def _store_exemplar(self, exemplar: Exemplar) -> CatalogueEntry:
        """Create or update the entry of `exemplar`, and move it to the end of `entries`."""
        episode_id = exemplar.alert.id
        sequence_number = next(reversed(self.entries.values())).sequence_number + 1 if self.entries else 0
        entry = self.entries.pop(episode_id, None) or CatalogueEntry(exemplar, sequence_number)
        entry.sequence_number = sequence_number
        if exemplar.signature:
            entry.exemplar = exemplar
        else:  # The episode was ended by something other than its signals, so its previous signature stays.
            entry.exemplar = replace(entry.exemplar, alert=replace(entry.exemplar.alert, state="resolved"))
        self.entries[episode_id] = entry
        self._changed_keys.add(episode_id)
        return entry

    def _classify_episode(self, entry: CatalogueEntry) -> None:
        """Update the prediction of `entry`, and drop its samples if no more can arrive."""
        if self._classifier:
            entry.prediction = self._classifier.predict(entry.samples) or entry.prediction
        if entry.is_resolved or entry.exemplar.frames >= MAX_SAMPLE_AGE:
            entry.samples = []

    def _update_clustering(self, entry: CatalogueEntry) -> bool:
        """Replace the point of `entry`, and return whether it has one."""
        self._clusterer.discard_episode(entry.episode_id)
        signature = self._compute_clustering_signature(entry)
        if signature is not None:
            self._clusterer.insert_episodes({entry.episode_id: signature})
        return signature is not None

    def _compute_clustering_signature(self, entry: CatalogueEntry) -> Array | None:
        """Return the signature of `entry` on the model's scale, or None if it is not to be clustered."""
        if not entry.is_mature or entry.is_sensor_fault:
            return None
        signature = convert_to_scale(self._model, entry.exemplar)
        return signature if np.isfinite(signature).any() else None

    def _evict_if_full(self) -> str | None:
        """Above `MAX_ENTRIES`, evict the oldest entry of the largest type, so that rare types stay. Return its type."""
        if len(self.entries) <= MAX_ENTRIES:
            return None
        ((type_id, member_count),) = Counter(entry.fault_type for entry in self.entries.values()).most_common(1)
        oldest = next(entry for entry in self.entries.values() if entry.fault_type == type_id)
        del self.entries[oldest.episode_id]
        self._clusterer.discard_episode(oldest.episode_id)
        self._changed_keys.add(oldest.episode_id)
        # An open episode is not summarized, because its next exemplar adds it again.
        if type_id and oldest.is_resolved:
            self._add_evicted_summary(type_id, EvictedEpisodeSummary.from_entries([oldest]))
        if member_count == 1 and type_id in self._evicted_summaries:
            del self._evicted_summaries[type_id]
            self._changed_keys.add(type_id)
        return type_id

    def _add_evicted_summary(self, type_id: str, summary: EvictedEpisodeSummary) -> None:
        self._evicted_summaries[type_id] = self._evicted_summaries.get(type_id, EvictedEpisodeSummary()) + summary
        self._changed_keys.add(type_id)

    def _assign_types(
        self, entry: CatalogueEntry, is_clustered: bool, have_points_changed: bool
    ) -> list[CatalogueEntry]:
        """Update the fault types after a new exemplar of `entry`, and return the entries whose type changed."""
        sequence_number = entry.sequence_number
        assignments: list[tuple[CatalogueEntry, str]] = []
        if have_points_changed:
            clustered = [self.entries[episode_id] for episode_id in self._clusterer.episode_ids]
            assignments = match_clusters_to_types(clustered, self._clusterer.compute_labels(), sequence_number)
        retyped = []
        for member, type_id in assignments:
            if member.assign_type(type_id, sequence_number):
                retyped.append(member)
        if not is_clustered and entry.assign_type(self._choose_unclustered_type(entry), sequence_number):
            retyped.append(entry)
        retyped += self._retire_absorbed_types(retyped, sequence_number)
        self._changed_keys |= {member.episode_id for member in retyped}
        return retyped

    def _choose_unclustered_type(self, entry: CatalogueEntry) -> str | None:
        if entry.is_sensor_fault:
            return compute_sensor_type_id(self._engine_type, entry.exemplar.alert.signal)
        if entry.is_mature:  # It has none of the model's signals, so it cannot be compared.
            return entry.fault_type
        nearest_id = self._clusterer.find_nearest_episode(convert_to_scale(self._model, entry.exemplar))
        return self.entries[nearest_id].fault_type if nearest_id else None

    def _retire_absorbed_types(self, retyped: list[CatalogueEntry], sequence_number: int) -> list[CatalogueEntry]:
        """Retire each component type whose last mature member is in `retyped`, in favour of that member's new type.

        The aliases, the evicted summary and the immature members move to the new type. Return those members.
        """
        merge_targets = {
            entry.former_type: entry.fault_type for entry in retyped if entry.former_type and entry.is_mature
        }
        if not merge_targets:
            return []
        live_types = {entry.fault_type for entry in self.entries.values() if entry.is_mature}
        moved = []
        for absorbed_id, target_id in merge_targets.items():
            if not target_id or absorbed_id in live_types or absorbed_id.startswith(SENSOR_TYPE_PREFIX):
                continue
            self._aliases.transfer_aliases(absorbed_id, target_id)
            self._changed_keys.add(ALIASES_KEY)
            if absorbed_id in self._evicted_summaries:
                self._add_evicted_summary(target_id, self._evicted_summaries.pop(absorbed_id))
                self._changed_keys.add(absorbed_id)
            for entry in self.entries.values():
                if entry.fault_type == absorbed_id and entry.assign_type(target_id, sequence_number):
                    moved.append(entry)
        return moved

    def _get_members(self, public_id: str) -> list[CatalogueEntry]:
        internal_ids = self._aliases.get_internal_ids(public_id)
        return [entry for entry in self.entries.values() if entry.fault_type in internal_ids]

    def _build_update(self, entries: Sequence[CatalogueEntry], type_ids: Iterable[str | None]) -> CatalogueUpdate:
        """Return alert updates for `entries`, and descriptions of the internal `type_ids`, which include theirs."""
        public_ids = {self._aliases.get_public_id(type_id) for type_id in type_ids if type_id}
        fault_types = {public_id: self.describe_type(public_id) for public_id in sorted(public_ids)}
        alerts = []
        for entry in entries:
            fault_type = fault_types[self._aliases.get_public_id(entry.fault_type)] if entry.fault_type else None
            alerts.append(build_alert_update(entry, fault_type))
        return CatalogueUpdate(alerts, fault_types)

    def _build_alias_update(self, former_public_id: str) -> CatalogueUpdate:
        """Republish a type that an operator has named or merged, and its open episodes."""
        public_id = self._aliases.get_public_id(former_public_id)
        members = self._get_members(public_id)
        if not members:
            return CatalogueUpdate()
        update = self._build_update([entry for entry in members if not entry.is_resolved], [public_id])
        if public_id != former_public_id:
            update.fault_types[former_public_id] = None
        return update
