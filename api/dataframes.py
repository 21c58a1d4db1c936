"""Results as polars DataFrames. Each kind has a fixed schema, so empty results and batches concatenate."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

import polars as pl

from offnominal.agents.alert import Alert
from offnominal.agents.engines.event_time import FrameStatus
from offnominal.agents.json_codec import encode_json
from offnominal.daemon.engines.backtest_output import STATE_COLUMN

MICROSECONDS_PER_SECOND = 1e6
TIMESTAMP = pl.Datetime("us", "UTC")
DEVIATIONS = pl.List(pl.Struct({"signal": pl.String, "deviation": pl.Float64}))

ALERT_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "asset": pl.String(),
        "state": pl.String(),
        "severity": pl.String(),
        "kind": pl.String(),
        "fault_type": pl.String(),
        "onset": TIMESTAMP,
        "time": TIMESTAMP,
        "score": pl.Float64(),
        "signal": pl.String(),
        "summary": pl.String(),
        "deviations": DEVIATIONS,
        "fault_class": pl.String(),
        "novelty": pl.Float64(),
        "details": pl.String(),
        "source": pl.String(),
        "model": pl.String(),
    }
)
FAULT_TYPE_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "kind": pl.String(),
        "episodes": pl.Int64(),
        "first_seen": TIMESTAMP,
        "last_seen": TIMESTAMP,
        "signature": DEVIATIONS,
        "assets": pl.List(pl.String),
        "latest_episodes": pl.List(pl.String),
    }
)
SCORE_SCHEMA = pl.Schema(
    {
        "asset": pl.String(),
        "time": TIMESTAMP,
        "score": pl.Float32(),
        "alerting": pl.Boolean(),
        "state": pl.String(),
        "status": pl.String(),
    }
)


def _list_deviations(deviations: Mapping[str, float]) -> list[dict[str, Any]]:
    return [{"signal": signal, "deviation": deviation} for signal, deviation in deviations.items()]


def _build_alert_row(alert: Alert) -> dict[str, Any]:
    return asdict(alert) | {
        "onset": datetime.fromisoformat(alert.onset),
        "time": datetime.fromisoformat(alert.time),
        "deviations": _list_deviations(alert.deviations),
        "fault_class": next(iter(alert.details.get("classes", ())), None),  # sorted by descending probability
        "novelty": alert.details.get("novelty"),
        "details": encode_json(alert.details).decode(),
    }


def build_alert_table(alerts: Iterable[Alert]) -> pl.DataFrame:
    """Return a row of `ALERT_SCHEMA` for each of `alerts`. Its `details` is JSON text."""
    return pl.DataFrame([_build_alert_row(alert) for alert in alerts], ALERT_SCHEMA)


def build_fault_type_table(fault_types: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Return a row of `FAULT_TYPE_SCHEMA` for each of `fault_types`, which are messages of the fault types topic."""
    rows = [
        {
            **fault_type,
            "first_seen": datetime.fromisoformat(fault_type["first_seen"]),
            "last_seen": datetime.fromisoformat(fault_type["last_seen"]),
            "signature": _list_deviations(fault_type["signature"]),
        }
        for fault_type in fault_types
    ]
    return pl.DataFrame(rows, FAULT_TYPE_SCHEMA)


def build_score_table(frame_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `frame_rows`, which have the columns of `build_frame_rows`, in `SCORE_SCHEMA`."""
    return frame_rows.select(
        "asset",
        (pl.col("time") * MICROSECONDS_PER_SECOND).round().cast(pl.Int64).cast(TIMESTAMP),
        "score",
        pl.col("alerting").cast(pl.Boolean),
        STATE_COLUMN,
        pl.col("status").replace_strict({status.value: status.name.lower() for status in FrameStatus}),
    )
