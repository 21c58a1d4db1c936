"""The state of a set of assets, in arrays with a row (a slot) for each.

An asset that has sent only incomplete frames is provisional. It has a slot, so that it can get a data alert, but it
does not count as monitored: not towards `MAX_ASSETS`, in gauges or in listings.

An asset with a backfill timeline has a second slot of the same name, after its first. Only the detector's state, the
episodes and the data alerts are used there. The clocks of both timelines are in the first slot.
"""

from collections.abc import Collection
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from offnominal.agents.engines.data_quality import create_data_quality_state
from offnominal.agents.engines.episode_state import create_episode_state
from offnominal.agents.engines.event_time import (
    NO_TIME,
    Timelines,
    compute_reorder_tolerance,
    create_clock_state,
    get_latest_scored_time,
)
from offnominal.agents.engines.folds import create_fold_state
from offnominal.agents.engines.frame_history import create_frame_history, truncate_history
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.sample_merging import SampleMerger
from offnominal.models.arrays import Array, concatenate_rows, select_rows
from offnominal.models.engines.envelope import OperatingMode

MAX_ASSETS = 250_000
MAX_PROVISIONAL_ASSETS = 10_000
NO_SLOT = -1
INITIAL_CAPACITY = 16


class AssetStateArrays(NamedTuple):
    """The state of each asset, apart from the detector's."""

    episodes: Array
    data_quality: Array
    clocks: Array
    backfill_clocks: Array
    histories: Array
    folds: Array
    idle_since: Array
    """On the partition's idle clock. NaN if the asset has been active since the last `find_idle_assets`."""
    is_changed: Array
    """Whether the asset's state differs from the last snapshot."""


class FleetState:
    """Allocates slots to assets, and tracks their clocks and idle times."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names: list[str] = []  # the asset in each slot
        self.provisional_assets: set[str] = set()
        self.relearned: set[str] = set()  # assets whose baseline in the model an operator has discarded
        self.detector_state = model.detector.create_state(INITIAL_CAPACITY, model.learn_frames)
        self.arrays = self._create_arrays(INITIAL_CAPACITY)
        self.merger = SampleMerger(
            is_required=model.detector.limits.hold_seconds == 0,
            condition_count=len(model.columns.conditions),
            timeout_seconds=compute_reorder_tolerance(model.detector.config.timing),
        )
        self._slots: dict[str, int] = {}
        self._backfill_slots: dict[str, int] = {}
        self._training_indices = {asset: index for index, asset in enumerate(model.assets)}

    @property
    def timelines(self) -> Timelines:
        """The arrays that `order_frames` updates."""
        return Timelines(self.arrays.clocks, self.arrays.backfill_clocks, self.arrays.histories)

    def assign_slots(self, assets: list[str], is_complete: Array) -> Array:
        """Return the slot of each frame's asset, or `NO_SLOT` where a limit on the number of assets is reached.

        Args:
            assets: The asset of each of n frames.
            is_complete: `(n,)`. Whether the frame has enough values to be scored.
        """
        slots = np.fromiter(map(self._slots.get, assets, repeat(NO_SLOT)), np.int64, len(assets))
        is_new = slots == NO_SLOT
        if self.provisional_assets:
            is_new |= np.fromiter(map(self.provisional_assets.__contains__, assets), bool, len(assets))
        if is_new.any():
            slots[is_new] = self._assign_new_slots(list(compress(assets, is_new.tolist())), is_complete[is_new])
        return slots

    def assign_backfill_slots(self, slots: Array) -> Array:
        """Return the slot of the backfill timeline of each asset in `slots`, and add those that do not exist."""
        assets = [self.names[slot] for slot in slots.tolist()]
        self.add_assets([asset for asset in dict.fromkeys(assets) if asset not in self._backfill_slots])
        return np.array([self._backfill_slots[asset] for asset in assets], np.int64)

    def restart_backfill(self, backfill_slot: int) -> None:
        """Give the timeline at `backfill_slot` empty state, and a copy of its asset's current baseline."""
        initial = self.model.detector.create_state(1, self.model.learn_frames)
        initial.baselines[0] = self.detector_state.baselines[self._slots[self.names[backfill_slot]]]
        for table, initial_table in zip(self.detector_state, initial, strict=True):
            table[backfill_slot] = initial_table[0]
        self.end_episodes(backfill_slot)

    def add_assets(self, assets: list[str]) -> Array:
        """Return new slots for `assets`, whatever the limits. A training asset starts with the model's baseline.

        An asset that has a slot already gets that of its backfill timeline.
        """
        first_slot = len(self.names)
        capacity = len(self.arrays.clocks)
        if first_slot + len(assets) > capacity:
            added_count = max(len(assets), capacity // 2)
            added_state = self.model.detector.create_state(added_count, self.model.learn_frames)
            self.detector_state = concatenate_rows([self.detector_state, added_state])
            self.arrays = concatenate_rows([self.arrays, self._create_arrays(added_count)])
        for slot, asset in enumerate(assets, first_slot):
            self._index_slot(asset, slot)
            if self.has_known_baseline(asset):
                self.detector_state.baselines[slot] = self.model.detector.known_baselines[self._training_indices[asset]]
        self.names += assets
        return np.arange(first_slot, len(self.names))

    def remove_assets(self, assets: Collection[str]) -> None:
        """Drop the state of `assets`, which must not be empty. The assets in later slots move down."""
        self.provisional_assets.difference_update(assets)
        for asset in assets:
            self.merger.assets.pop(asset, None)
        self._remove_slots(np.array([name in assets for name in self.names]))

    def expire_timelines(self, now: float, backfill_seconds: float, present_seconds: float) -> dict[str, float]:
        """Drop one of the two timelines of each asset where one is idle. A timeline active since the last call is not.

        Args:
            now: On the partition's idle clock.
            backfill_seconds: The idle time after which a backfill is dropped.
            present_seconds: The idle time after which the backfill replaces the present, whose clock was wrong.

        Returns:
            The Unix time of the latest frame of the dropped timeline, by asset.
        """
        end_times = {}
        is_removed = np.zeros(len(self.names), bool)
        for asset, backfill_slot in self._backfill_slots.items():
            slot = self._slots[asset]
            present = self.arrays.clocks[slot]
            backfill = self.arrays.backfill_clocks[slot]
            for clock in (present, backfill):
                if np.isnan(clock["idle_since"]):
                    clock["idle_since"] = now
                    self.arrays.is_changed[slot] = True
            if now - backfill["idle_since"] >= backfill_seconds:
                end_times[asset] = float(backfill["latest"])
            elif now - present["idle_since"] >= present_seconds:
                end_times[asset] = get_latest_scored_time(present)
                self._promote_backfill(slot, backfill_slot)
            else:
                continue
            self.arrays.backfill_clocks[slot] = create_clock_state(1)[0]
            self.arrays.is_changed[slot] = is_removed[backfill_slot] = True
        if end_times:
            self._remove_slots(is_removed)
        return end_times

    def get_slot(self, asset: str) -> int:
        """Return the slot of the present timeline of `asset`."""
        return self._slots[asset]

    def get_latest_time(self, asset: str) -> float:
        """Return the Unix time of the latest scored frame of `asset`, or `NO_TIME`."""
        return get_latest_scored_time(self.arrays.clocks[self._slots[asset]]) if asset in self._slots else NO_TIME

    def has_known_baseline(self, asset: str) -> bool:
        """Return whether the model holds a valid baseline for `asset`."""
        return asset in self._training_indices and asset not in self.relearned

    def find_idle_assets(self, now: float, timeout_seconds: float) -> set[str]:
        """Return the assets idle for `timeout_seconds`. Those active since the last call are idle from `now`."""
        idle_since = self.arrays.idle_since[: len(self.names)]
        was_active = np.isnan(idle_since)
        idle_since[was_active] = now
        self.arrays.is_changed[: len(self.names)] |= was_active
        is_idle = now - idle_since >= timeout_seconds
        is_idle[list(self._backfill_slots.values())] = False
        return {self.names[slot] for slot in np.flatnonzero(is_idle)}

    def count_assets(self) -> tuple[int, Array]:
        """Return the number of monitored assets that are learning, and the number in each `OperatingMode`."""
        state = self.detector_state
        # Another thread may resize the arrays between these two reads.
        slots = np.flatnonzero(self.arrays.clocks["latest"][: len(state.modes)] != NO_TIME)
        learning_count = int(np.count_nonzero(state.baselines["remaining_frames"][slots]))
        return learning_count, np.bincount(state.modes["mode"][slots], minlength=len(OperatingMode))

    def reset_baseline(self, asset: str) -> None:
        """End the episodes of `asset`, and have it learn a new baseline. A gross offset that it has is accepted."""
        self.relearned.add(asset)
        for slot in (slots[asset] for slots in (self._slots, self._backfill_slots) if asset in slots):
            baseline = self.detector_state.baselines[slot]
            initial = self.model.detector.create_state(1, self.model.learn_frames)
            initial.baselines["accepts_offset"] = baseline["is_gross"] or baseline["accepts_offset"]
            self.detector_state.baselines[slot] = initial.baselines[0]
            self.detector_state.windows[slot] = initial.windows[0]
            self.end_episodes(slot)

    def end_episodes(self, slots: int | slice) -> None:
        """Reset the episodes and the data alerts at `slots`, without a message."""
        initial = self._create_arrays(1)
        self.arrays.episodes[slots] = initial.episodes[0]
        self.arrays.data_quality[slots] = initial.data_quality[0]
        self.arrays.is_changed[slots] = True

    def _index_slot(self, asset: str, slot: int) -> None:
        slots = self._backfill_slots if asset in self._slots else self._slots
        slots[asset] = slot

    def _remove_slots(self, is_removed: Array) -> None:
        kept_slots = np.flatnonzero(~is_removed)
        self.names = [self.names[slot] for slot in kept_slots]
        self._slots = {}
        self._backfill_slots = {}
        for slot, asset in enumerate(self.names):
            self._index_slot(asset, slot)
        self.detector_state = select_rows(self.detector_state, kept_slots)
        self.arrays = select_rows(self.arrays, kept_slots)
        # The preceding slot is included, because it may be all that remains of its checkpoint chunk.
        self.arrays.is_changed[max(int(is_removed.argmax()) - 1, 0) :] = True

    def _promote_backfill(self, slot: int, backfill_slot: int) -> None:
        for table in (*self.detector_state, self.arrays.episodes, self.arrays.data_quality):
            table[slot] = table[backfill_slot]
        self.arrays.clocks[slot] = self.arrays.backfill_clocks[slot]
        truncate_history(self.arrays.histories[slot], self.arrays.clocks["latest"][slot])

    def _assign_new_slots(self, assets: list[str], is_complete: Array) -> Array:
        """Apply the limits frame by frame, so that the result does not depend on the batching."""
        provisional = self.provisional_assets
        new_slots: dict[str, int] = {}
        slots = []
        for asset, is_frame_complete in zip(assets, is_complete.tolist(), strict=True):
            slot = self._slots.get(asset, new_slots.get(asset, NO_SLOT))
            next_slot = len(self.names) + len(new_slots)
            if is_frame_complete and (slot == NO_SLOT or asset in provisional):
                if next_slot - len(provisional) - len(self._backfill_slots) >= MAX_ASSETS:
                    slot = NO_SLOT
                elif slot == NO_SLOT:
                    slot = new_slots.setdefault(asset, next_slot)
                else:
                    provisional.remove(asset)
            elif slot == NO_SLOT and len(provisional) < MAX_PROVISIONAL_ASSETS:
                slot = new_slots.setdefault(asset, next_slot)
                provisional.add(asset)
            slots.append(slot)
        self.add_assets(list(new_slots))
        return np.array(slots, np.int64)

    def _create_arrays(self, asset_count: int) -> AssetStateArrays:
        return AssetStateArrays(
            episodes=create_episode_state(asset_count, len(self.model.columns.signals)),
            data_quality=create_data_quality_state(asset_count),
            clocks=create_clock_state(asset_count),
            backfill_clocks=create_clock_state(asset_count),
            histories=create_frame_history(asset_count),
            folds=create_fold_state(asset_count),
            idle_since=np.full(asset_count, np.nan),
            is_changed=np.zeros(asset_count, bool),
        )
