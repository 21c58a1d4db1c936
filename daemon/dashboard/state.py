"""What the dashboard shows: the recent records of the output topics, in bounded memory."""

import heapq
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson

from offnominal.agents.alert import SEVERITIES, Alert
from offnominal.agents.handler import Record
from offnominal.agents.operations.alert_store import AlertStore
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.agents.operations.output_messages import TraceMessage, parse_fault_type, parse_score, parse_trace
from offnominal.agents.topics import Topic
from offnominal.daemon.operations.queries import build_alert_rows
from offnominal.daemon.operations.state_reader import Row
from offnominal.models.errors import InvalidRecordError
from offnominal.models.ultrasonics.depth import compute_depth_um, downsample_by_magnitude

MAX_STORED_SCORES = 100_000
MAX_SHOWN_SCORES = 240
MAX_SHOWN_ASSETS = 200
MAX_SHOWN_ALERTS = 200
MAX_INSPECTIONS = 8
MAX_LINES_PER_INSPECTION = 1000
C_SCAN_WIDTH_PIXELS = 360
BROKER_TIMEOUT_SECONDS = 10
"""The page is marked as out of date when the broker has not responded for this long."""


class CScanLine(NamedTuple):
    """One row of pixels. `depths_um` is NaN where nothing was inspected."""

    line: int
    depths_um: list[float]


class InspectionView(NamedTuple):
    """The progress of an inspection according to its latest trace, and its latest lines."""

    progress: Row
    lines: deque[CScanLine]


def _build_c_scan_line(trace: TraceMessage) -> CScanLine:
    """Return the depths of `trace` in whole micrometres, downsampled to at most `C_SCAN_WIDTH_PIXELS`."""
    depths = compute_depth_um(
        np.array(trace.tof_us, float), np.array(trace.nominal_tof_us, float), trace.sound_speed_m_s
    )
    bin_starts = np.unique(np.arange(C_SCAN_WIDTH_PIXELS) * len(depths) // C_SCAN_WIDTH_PIXELS)
    return CScanLine(trace.line, downsample_by_magnitude(depths, bin_starts).round().tolist())


class DashboardState:
    """The data behind the page. It does no I/O.

    Args:
        alert_store: The alerts up to the offsets from which `apply_record` is called.
        operator_state: The initial acknowledgements and silences.
    """

    def __init__(self, alert_store: AlertStore, operator_state: OperatorState) -> None:
        self._alert_store = alert_store
        self._operator_state = operator_state
        self._last_broker_response = time.monotonic()
        self._assets: dict[str, Row] = {}
        self._scores: deque[tuple[str, bytes]] = deque(maxlen=MAX_STORED_SCORES)  # Asset name and message JSON.
        self._fault_types: dict[bytes | None, Row] = {}  # By record key.
        self._inspections: dict[str, InspectionView] = {}  # The least recently updated first.

    def update_operator_state(self, operator_state: OperatorState) -> None:
        """Take `operator_state` from a successful poll, which also shows that the broker is available."""
        self._operator_state = operator_state
        self._last_broker_response = time.monotonic()

    def apply_record(self, topic: str, record: Record) -> None:
        """Apply `record` from `topic`: alerts, fault types, scores or traces. A malformed record changes nothing."""
        with suppress(InvalidRecordError):
            match topic:
                case Topic.ALERTS:
                    self._alert_store.handle([record])
                case Topic.FAULT_TYPES if record.value is None:
                    self._fault_types.pop(record.key, None)
                case Topic.FAULT_TYPES:
                    self._fault_types[record.key] = msgspec.structs.asdict(parse_fault_type(record.value))
                case Topic.SCORES:
                    self._add_score(record.value or b"")
                case Topic.TRACES:
                    self._add_trace(parse_trace(record.value))

    def _add_score(self, value: bytes) -> None:
        score = parse_score(value)
        self._assets[score.asset] = {
            "asset": score.asset,
            "time": score.time,
            "level": score.level,
            "learning": score.learning,
        }
        self._scores.append((score.asset, value))

    def _add_trace(self, trace: TraceMessage) -> None:
        previous = self._inspections.pop(trace.inspection, None)
        lines = previous.lines if previous else deque(maxlen=MAX_LINES_PER_INSPECTION)
        lines.append(_build_c_scan_line(trace))
        progress = {
            "asset": trace.asset,
            "inspection": trace.inspection,
            "line": trace.line,
            "coverage": trace.coverage,
            "last": trace.last,
        }
        self._inspections[trace.inspection] = InspectionView(progress, lines)
        if len(self._inspections) > MAX_INSPECTIONS:
            del self._inspections[next(iter(self._inspections))]

    def build_response(self, asset: str, inspection: str, first_line: int) -> dict[str, Any]:
        """Return the object that watch.js renders, to be encoded with `encode_json`.

        Args:
            asset: The asset whose recent scores to include.
            inspection: The inspection whose C-scan lines to include.
            first_line: The first line number to include. The page already has the earlier ones.
        """
        alerts = self._alert_store.get_open_alerts()
        scores = [value for name, value in self._scores if name == asset]
        lines = self._inspections[inspection].lines if inspection in self._inspections else deque()
        return {
            "stale": time.monotonic() - self._last_broker_response > BROKER_TIMEOUT_SECONDS,
            "counts": {"assets": len(self._assets), "alerts": len(alerts)},
            "assets": self._build_asset_rows(alerts),
            "alerts": build_alert_rows(alerts, self._operator_state)[:MAX_SHOWN_ALERTS],
            "scores": [orjson.Fragment(value) for value in scores[-MAX_SHOWN_SCORES:]],
            "fault_types": list(self._fault_types.values()),
            "inspections": [view.progress for view in self._inspections.values()],
            "lines": [line._asdict() for line in lines if line.line >= first_line],
        }

    def _build_asset_rows(self, alerts: list[Alert]) -> list[Row]:
        """Return the assets with open `alerts` first, then those with the highest levels."""
        ascending = sorted(alerts, key=lambda alert: SEVERITIES.index(alert.severity))
        max_severities = {alert.asset: alert.severity for alert in ascending}
        rows = heapq.nlargest(
            MAX_SHOWN_ASSETS, self._assets.values(), key=lambda row: (row["asset"] in max_severities, row["level"])
        )
        return [row | {"severity": max_severities.get(row["asset"])} for row in rows]
