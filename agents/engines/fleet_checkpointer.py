"""Writing a fleet's state as chunks, and restoring it: under the same model, or under another."""

from collections.abc import Mapping
from enum import Enum, auto

import numpy as np

from offnominal.agents.engines.checkpoint_migration import convert_assets_2, convert_reference_2
from offnominal.agents.engines.checkpoints import ASSETS_PREFIX, FORMAT, REFERENCE_KEY, RELEARNED_KEY
from offnominal.agents.engines.episode_state import ALL_REGIMES, NO_SIGNAL
from offnominal.agents.engines.event_time import NO_TIME
from offnominal.agents.engines.fleet_state import FleetState
from offnominal.agents.engines.sample_merging import AssetSamples
from offnominal.agents.engines.stored_keys import decode_attributes, decode_fields, encode_attributes, encode_fields
from offnominal.agents.engines.stored_samples import compute_max_stored_bytes, decode_samples, encode_samples
from offnominal.models.arrays import Array
from offnominal.models.engines.baseline import create_prior
from offnominal.models.engines.baseline_transfer import BaselineReference, BaselineTransfer

CHUNK_BYTES = 256_000
MAX_SAMPLE_BYTES = 512_000  # in a chunk, besides CHUNK_BYTES, if all its assets split their samples


class RestoreOutcome(Enum):
    """How much of a checkpoint's state a restore keeps."""

    EXACT = auto()
    CONVERTED = auto()  # from an earlier format, under the same model
    TRANSFERRED = auto()  # from another model of the same conditions and signals
    RESET = auto()  # from a model of other columns: only the clocks are kept


def _format_chunk_key(index: int) -> str:
    return f"{ASSETS_PREFIX}{index:08}"


class FleetCheckpointer:
    """Tracks which chunks of `fleet` are stored, so that a snapshot holds only those that have changed."""

    def __init__(self, fleet: FleetState) -> None:
        self._fleet = fleet
        self._model = fleet.model
        row_bytes = sum(table[:1].nbytes for table in self._get_tables().values())
        sample_bytes = compute_max_stored_bytes(len(self._model.columns.numbers))
        self._chunk_rows = max(min(CHUNK_BYTES // row_bytes, MAX_SAMPLE_BYTES // sample_bytes), 1)
        self._stored_keys: set[str] = set()  # of the assets' chunks
        self._stored_relearned: set[str] = set()
        self._is_reference_stored = False

    def write_snapshot(self) -> dict[str, bytes | None]:
        """Return the chunks that have changed since the last snapshot or restore. None deletes a chunk."""
        fleet = self._fleet
        asset_count = len(fleet.names)
        keys = {_format_chunk_key(start // self._chunk_rows) for start in range(0, asset_count, self._chunk_rows)}
        chunks: dict[str, bytes | None] = dict.fromkeys(sorted(self._stored_keys - keys))
        for index in np.unique(np.flatnonzero(fleet.arrays.is_changed[:asset_count]) // self._chunk_rows):
            rows = slice(index * self._chunk_rows, min((index + 1) * self._chunk_rows, asset_count))
            arrays = {"idle_since": fleet.arrays.idle_since[rows]}
            for name, table in self._get_tables().items():
                arrays |= encode_fields(name, table[rows])
            arrays |= encode_samples(self._select_samples(rows), len(self._model.columns.numbers))
            chunks[_format_chunk_key(index)] = FORMAT.serialize({"assets": fleet.names[rows]}, arrays)
        if fleet.relearned != self._stored_relearned:
            chunks[RELEARNED_KEY] = FORMAT.serialize({"assets": sorted(fleet.relearned)})
        if not self._is_reference_stored:
            metadata = {"model": self._model.version, "columns": self._get_column_roles()}
            chunks[REFERENCE_KEY] = FORMAT.serialize(
                metadata, encode_attributes(self._model.detector.build_reference())
            )
        fleet.arrays.is_changed[:] = False
        self._stored_keys = keys
        self._stored_relearned = set(fleet.relearned)
        self._is_reference_stored = True
        return chunks

    def restore_snapshot(self, chunks: Mapping[str, bytes]) -> RestoreOutcome:
        """Load `chunks` into the empty fleet, and return how much of their state is kept."""
        if REFERENCE_KEY not in chunks:
            return RestoreOutcome.EXACT
        fleet = self._fleet
        outcome, reference = self._read_reference(chunks[REFERENCE_KEY])
        if RELEARNED_KEY in chunks:
            fleet.relearned = set(FORMAT.deserialize(chunks[RELEARNED_KEY]).metadata["assets"])
        self._stored_relearned = set(fleet.relearned)
        self._stored_keys = {key for key in chunks if key.startswith(ASSETS_PREFIX)}
        self._is_reference_stored = outcome == RestoreOutcome.EXACT
        is_aligned = True
        for key in sorted(self._stored_keys):
            version, metadata, arrays = FORMAT.deserialize(chunks[key])
            slots = fleet.add_assets(metadata["assets"])
            is_aligned &= all(_format_chunk_key(slot // self._chunk_rows) == key for slot in slots[[0, -1]])
            converted = convert_assets_2(arrays) if version == 2 else arrays
            self._restore_assets(slots, converted, outcome, reference)
            if outcome != RestoreOutcome.RESET:
                fleet.merger.assets |= decode_samples(converted, metadata["assets"])
        latest_times = fleet.arrays.clocks["latest"][: len(fleet.names)]
        fleet.provisional_assets = {name for name in fleet.names if latest_times[fleet.get_slot(name)] == NO_TIME}
        # Chunks of another row count have other boundaries, so writing only some of them would lose assets.
        fleet.arrays.is_changed[:] = not (is_aligned and outcome == RestoreOutcome.EXACT)
        return outcome

    def _select_samples(self, rows: slice) -> dict[int, AssetSamples]:
        """Return the merger's state of the assets at `rows`, by their index in that chunk."""
        fleet = self._fleet
        return {
            index: fleet.merger.assets[asset]
            for index, asset in enumerate(fleet.names[rows])
            if asset in fleet.merger.assets and fleet.get_slot(asset) == rows.start + index
        }

    def _read_reference(self, data: bytes) -> tuple[RestoreOutcome, BaselineReference]:
        version, metadata, arrays = FORMAT.deserialize(data)
        reference = BaselineReference(
            **decode_attributes(BaselineReference, convert_reference_2(arrays) if version == 2 else arrays)
        )
        if metadata["model"] == self._model.version:
            return RestoreOutcome.EXACT if version == FORMAT.version else RestoreOutcome.CONVERTED, reference
        has_same_columns = metadata["columns"] == self._get_column_roles()
        return RestoreOutcome.TRANSFERRED if has_same_columns else RestoreOutcome.RESET, reference

    def _restore_assets(
        self, slots: Array, arrays: Mapping[str, Array], outcome: RestoreOutcome, reference: BaselineReference
    ) -> None:
        tables = self._get_tables()
        time_tables = ["clocks", "backfill_clocks", "histories", "folds"]
        kept_tables = {
            RestoreOutcome.EXACT: list(tables),
            RestoreOutcome.CONVERTED: [*time_tables, "episodes", "data_quality", "baselines"],
            RestoreOutcome.TRANSFERRED: [*time_tables, "episodes", "data_quality"],
            RestoreOutcome.RESET: time_tables,
        }
        for name in kept_tables[outcome]:
            decode_fields(name, arrays, tables[name], slots)
        self._fleet.arrays.idle_since[slots] = arrays["idle_since"]
        if outcome == RestoreOutcome.TRANSFERRED:
            self._transfer_baselines(slots, arrays, reference)
        if outcome in (RestoreOutcome.CONVERTED, RestoreOutcome.TRANSFERRED):
            self._rescale_episodes(slots, reference)

    def _transfer_baselines(self, slots: Array, arrays: Mapping[str, Array], reference: BaselineReference) -> None:
        """Convert the stored baselines to this model. One that it learned in training takes precedence."""
        detector = self._model.detector
        baselines = self._fleet.detector_state.baselines
        stored = baselines[slots]
        decode_fields("baselines", arrays, stored, slice(None))
        prior = create_prior(detector.config.baseline)
        transfer = BaselineTransfer(
            reference, detector.build_reference(reference.conditions), prior, self._model.learn_frames
        )
        coefficients, covariances = transfer.transfer_baselines(stored["coefficients"], stored["covariance"])
        has_learned = (stored["learned_frames"] > 0)[:, None, None]
        stored["coefficients"] = np.where(has_learned, coefficients, 0)
        stored["covariance"] = np.where(has_learned, covariances, prior)
        stored["is_from_training"] = False
        stored["fleet_residuals"] *= self._compute_scale_ratio(reference)
        is_transferred = ~np.array([self._fleet.has_known_baseline(self._fleet.names[slot]) for slot in slots])
        baselines[slots[is_transferred]] = stored[is_transferred]

    def _rescale_episodes(self, slots: Array, reference: BaselineReference) -> None:
        """Put open episodes on this model's scale. The regimes that showed them are unknown, so all count."""
        episodes = self._fleet.arrays.episodes[slots]
        ratio = self._compute_scale_ratio(reference)
        episodes["signature"] *= ratio
        episodes["offsets"] *= ratio
        episodes["announced"] = np.maximum(episodes["announced"] * ratio, np.abs(episodes["signature"]))
        episodes["precisions"] = (self._model.detector.typical_slope / self._model.scatter) ** 2
        largest = (np.square(episodes["signature"]) * episodes["precisions"]).argmax(-1)
        episodes["leading_signal"] = np.where(
            episodes["isolated_sensor"] == NO_SIGNAL, largest, episodes["isolated_sensor"]
        )
        episodes["shown_regimes"] = ALL_REGIMES
        self._fleet.arrays.episodes[slots] = episodes

    def _compute_scale_ratio(self, reference: BaselineReference) -> Array:
        detector = self._model.detector
        return np.asarray(reference.transform.compute_slope(detector.typical) / detector.typical_slope)

    def _get_column_roles(self) -> list[list[str]]:
        return [self._model.columns.conditions, self._model.columns.signals]

    def _get_tables(self) -> dict[str, Array]:
        """Return the structured arrays by their stored names."""
        detector_state = self._fleet.detector_state
        return {
            "screening": detector_state.screening,
            "history": detector_state.history,
            "modes": detector_state.modes,
            "baselines": detector_state.baselines,
            "windows": detector_state.windows,
            "episodes": self._fleet.arrays.episodes,
            "data_quality": self._fleet.arrays.data_quality,
            "clocks": self._fleet.arrays.clocks,
            "backfill_clocks": self._fleet.arrays.backfill_clocks,
            "histories": self._fleet.arrays.histories,
            "folds": self._fleet.arrays.folds,
        }
