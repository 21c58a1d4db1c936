"""The handler of one partition of the frames topic, for one engine type."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from offnominal.agents.alert import Alert, AlertKind
from offnominal.agents.commands import Command, RelearnCommand
from offnominal.agents.engines.alerts import build_forced_resolution, build_silent_alert
from offnominal.agents.engines.asset_metrics import TopAssetMetrics
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.event_time import LATE_DETAIL, MAX_TIME_JUMP_YEARS, SECONDS_PER_DAY, FrameStatus
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, encode_episode_message
from offnominal.agents.engines.field_parser import DEFAULT_TIME_OPTIONS, TimeOptions
from offnominal.agents.engines.fleet_checkpointer import FleetCheckpointer, RestoreOutcome
from offnominal.agents.engines.fleet_state import MAX_ASSETS
from offnominal.agents.engines.frame_index import IndexingParser
from offnominal.agents.engines.frames import MAX_READING, Frames
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.monitor import FleetMonitor, MonitorResult
from offnominal.agents.engines.open_alerts import OpenAlerts
from offnominal.agents.engines.parsing import FrameParser
from offnominal.agents.handler import (
    DeadLetter,
    GaugeSample,
    HandlerOutput,
    OutputRecord,
    PartitionHandler,
    Record,
    RecordIndex,
)
from offnominal.agents.topics import Topic
from offnominal.models.arrays import Array
from offnominal.models.engines.envelope import count_states
from offnominal.models.errors import DeadLetterReason

IDLE_TIMEOUT_DAYS = 90
IDLE_TIMEOUT_SECONDS = IDLE_TIMEOUT_DAYS * SECONDS_PER_DAY
BACKFILL_TIMEOUT_DAYS = 3
PRESENT_TIMEOUT_DAYS = 7  # of an asset whose backfill stays active; it must be the longer one
ACCEPTED_STATUSES = (FrameStatus.SCORED, FrameStatus.REPEATED, FrameStatus.MERGED)
IS_REJECTED = np.array([status not in ACCEPTED_STATUSES for status in FrameStatus])
NON_FAULT_KINDS = (AlertKind.SILENT, AlertKind.DATA)


def _build_episode_record(message: Exemplar | EpisodeSample) -> OutputRecord:
    asset = message.asset if isinstance(message, EpisodeSample) else message.alert.asset
    return OutputRecord(Topic.EPISODES, asset, encode_episode_message(message))


def _keep_first_per_record(dead_letters: Iterable[DeadLetter]) -> list[DeadLetter]:
    """A record of many frames is dead-lettered once, with the first reason."""
    first_by_record: dict[int, DeadLetter] = {}
    for dead_letter in dead_letters:
        first_by_record.setdefault(id(dead_letter.record), dead_letter)
    return list(first_by_record.values())


class FrameHandler(PartitionHandler):
    """Parses frames, runs a `FleetMonitor` on them, and turns its results into records and checkpoints.

    Args:
        model: The model of the engine type.
        drift: The drift detector of `model`, which all partitions share.
        silent_seconds: The idle time after which an asset gets a `silent` alert.
        time_options: How to read the time fields of records.
    """

    requires_key = False

    def __init__(
        self,
        model: Model,
        drift: ModelDriftDetector,
        silent_seconds: float = math.inf,
        time_options: TimeOptions = DEFAULT_TIME_OPTIONS,
    ) -> None:
        self._model = model
        self._parser = IndexingParser(FrameParser(model.columns, time_options))
        self._monitor = FleetMonitor(model)
        self._fleet = self._monitor.fleet
        self._checkpointer = FleetCheckpointer(self._fleet)
        self._open_alerts = OpenAlerts()
        self._asset_metrics = TopAssetMetrics(len(model.columns.signals))
        self._drift = drift
        self._drift_assets = drift.register_partition()
        self._silent_seconds = silent_seconds
        self._pending_output = HandlerOutput()  # returned with the next snapshot

    def handle(self, records: Sequence[Record]) -> HandlerOutput:
        frames, frame_records, dead_letters, fold_seconds, status_word_count = self._parser.parse(records)
        result, output = self.process_frames(frames, fold_seconds)
        for row in np.flatnonzero(IS_REJECTED[result.statuses]).tolist():
            reason, detail = self._describe_rejection(FrameStatus(result.statuses[row]), frames, row)
            dead_letters.append(DeadLetter(frame_records[row], reason, detail))
        output.dead_letters = _keep_first_per_record(dead_letters)
        output.status_word_count = status_word_count
        return output

    def process_frames(self, frames: Frames, fold_seconds: Array | None = None) -> tuple[MonitorResult, HandlerOutput]:
        """Score parsed `frames`. A backtest enters here, because its frames come from tables and not from records."""
        result = self._monitor.watch(frames, fold_seconds)
        self._drift.update_partition(self._drift_assets, result.present_score_messages)
        self._asset_metrics.update_assets(result.present_score_messages)
        output = HandlerOutput(
            processed_count=len(result.rows),
            repeated_count=int(np.count_nonzero(result.statuses == FrameStatus.REPEATED)),
        )
        for event in result.events:
            if isinstance(event, Alert):
                self._open_alerts.publish_alert(event, output)
            else:
                output.records.append(_build_episode_record(event))
        output.records += [OutputRecord(Topic.SCORES, message["asset"], message) for message in result.score_messages]
        return result, output

    def expire(self, now: float) -> HandlerOutput:
        output = self._remove_assets(
            self._fleet.find_idle_assets(now, IDLE_TIMEOUT_SECONDS), f"no frame for {IDLE_TIMEOUT_DAYS} days"
        )
        output += self._expire_timelines(now)
        silent_assets = self._fleet.find_idle_assets(now, self._silent_seconds)
        # A provisional asset was never monitored, and may be a typing error, so it is removed and not reported.
        provisional_assets = silent_assets & self._fleet.provisional_assets
        output += self._remove_assets(provisional_assets, f"no frame for {self._silent_seconds / 3600:g} hours")
        return output + self._update_silent_alerts(silent_assets - provisional_assets)

    def apply_command(self, command: Command) -> HandlerOutput:
        if not isinstance(command, RelearnCommand):
            return HandlerOutput()
        self._fleet.reset_baseline(command.asset)
        alerts = [alert for alert in self._list_frame_alerts() if alert.asset == command.asset]
        return self._resolve_alerts(alerts, "its baseline is being learned afresh")

    def snapshot(self) -> HandlerOutput:
        output = self._pending_output + HandlerOutput(chunks=self._checkpointer.write_snapshot())
        self._pending_output = HandlerOutput()
        return output

    def restore(self, chunks: Mapping[str, bytes]) -> str | None:
        self._open_alerts.restore(chunks)
        match self._checkpointer.restore_snapshot(chunks):
            case RestoreOutcome.CONVERTED:
                return "the checkpoint is converted from an earlier format, with its baselines and episodes"
            case RestoreOutcome.TRANSFERRED:
                return f"baselines and episodes are carried over to model {self._model.version}"
            case RestoreOutcome.RESET:
                reason = f"model {self._model.version} has other conditions or signals"
                self._pending_output += self._resolve_alerts(self._list_frame_alerts(), reason)
                return f"{reason}, so baselines are learned afresh"
        return None

    def index_records(self, records: Sequence[Record]) -> RecordIndex:
        return self._parser.index_records(records)

    def list_entities(self) -> set[str]:
        return set(self._fleet.names)

    def remove_entities(self, entities: Collection[str]) -> HandlerOutput:
        return self._remove_assets(set(entities), "it is monitored on another partition")

    def list_open_alerts(self) -> list[Alert]:
        return self._open_alerts.list_alerts()

    def skip_replay(self) -> None:
        reason = "frames were lost; it fires again if the fault is still there"
        self._pending_output += self._resolve_alerts(self._list_frame_alerts(), reason)
        self._fleet.end_episodes(slice(None))

    def collect_gauges(self, now: float) -> Iterator[GaugeSample]:
        learning_count, mode_counts = self._fleet.count_assets()
        yield GaugeSample("assets", ("learning",), learning_count)
        yield GaugeSample("assets", ("learned",), int(mode_counts.sum()) - learning_count)
        for state, asset_count in count_states(mode_counts).items():
            yield GaugeSample("asset_states", (state,), asset_count)
        yield from self._asset_metrics.collect_gauges()

    def _list_frame_alerts(self) -> list[Alert]:
        """Return the open alerts that frames raised, which are all but the `silent` ones."""
        return [alert for alert in self._open_alerts.list_alerts() if alert.kind != AlertKind.SILENT]

    def _remove_assets(self, assets: set[str], reason: str) -> HandlerOutput:
        if not assets:
            return HandlerOutput()
        alerts = [alert for alert in self._open_alerts.list_alerts() if alert.asset in assets]
        output = self._resolve_alerts(alerts, reason)
        for asset in assets:
            self._drift_assets.remove_asset(asset)
        self._asset_metrics.remove_assets(assets)
        self._fleet.remove_assets(assets)
        return output

    def _expire_timelines(self, now: float) -> HandlerOutput:
        """Drop idle timelines, and resolve the alerts that their assets' remaining timelines do not have open."""
        end_times = self._fleet.expire_timelines(
            now, BACKFILL_TIMEOUT_DAYS * SECONDS_PER_DAY, PRESENT_TIMEOUT_DAYS * SECONDS_PER_DAY
        )
        if not end_times:
            return HandlerOutput()
        kept_ids = {alert_id for asset in end_times for alert_id in self._monitor.list_present_alert_ids(asset)}
        alerts = [alert for alert in self._list_frame_alerts() if alert.asset in end_times and alert.id not in kept_ids]
        return self._resolve_alerts(alerts, "no frame has continued the run in which it fired", end_times.__getitem__)

    def _update_silent_alerts(self, silent_assets: set[str]) -> HandlerOutput:
        """Fire an alert for each of `silent_assets` that has none, and resolve those of all other assets."""
        alerts = {alert.asset: alert for alert in self._open_alerts.list_alerts() if alert.kind == AlertKind.SILENT}
        output = HandlerOutput()
        for asset in sorted(silent_assets - alerts.keys()):
            self._drift_assets.remove_asset(asset)
            alert = build_silent_alert(self._model, asset, self._fleet.get_latest_time(asset), self._silent_seconds)
            self._open_alerts.publish_alert(alert, output)
        resumed = [alert for asset, alert in alerts.items() if asset not in silent_assets]
        return output + self._resolve_alerts(resumed, "it is sending frames again")

    def _resolve_alerts(
        self, alerts: Iterable[Alert], reason: str, get_end_time: Callable[[str], float] | None = None
    ) -> HandlerOutput:
        """Resolve `alerts` for a `reason` other than recovery, and notify the catalogue of the episodes among them.

        `get_end_time` returns the Unix time of an asset's resolutions. By default, it is that of its latest frame.
        """
        get_end_time = get_end_time or self._fleet.get_latest_time
        output = HandlerOutput()
        for alert in alerts:
            resolution = build_forced_resolution(alert, get_end_time(alert.asset), reason)
            self._open_alerts.publish_alert(resolution, output)
            if alert.kind not in NON_FAULT_KINDS:
                output.records.append(_build_episode_record(Exemplar(resolution)))
        return output

    def _describe_rejection(self, status: FrameStatus, frames: Frames, row: int) -> tuple[DeadLetterReason, str]:
        latest_frame = f"the latest frame of {frames.assets[row]!r}"
        match status:
            case FrameStatus.LATE:
                hint = "local times need the setting timezone"
                return DeadLetterReason.LATE, f"older than {latest_frame}, and {LATE_DETAIL}; {hint}"
            case FrameStatus.FUTURE_TIMESTAMP:
                return DeadLetterReason.BAD_TIME, f"more than {MAX_TIME_JUMP_YEARS} years after {latest_frame}"
            case FrameStatus.ASSET_LIMIT:
                return DeadLetterReason.LIMIT, f"{MAX_ASSETS:,} assets are on this partition already"
        values = zip(self._model.columns.numbers, frames.values[row], strict=True)
        missing = ", ".join(name for name, value in values if not abs(value) < MAX_READING)
        detail = f"a frame needs every condition and a signal; this one has no number for {missing}"
        return DeadLetterReason.MISSING_FIELD, detail
