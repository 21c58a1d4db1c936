"""The properties of a model, and the differences between the backtests of several models on one history."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from offnominal.agents.alert import SEVERITIES, Alert
from offnominal.agents.engines.model import Model
from offnominal.agents.timestamps import parse_timestamp
from offnominal.daemon.engines.backtest import Backtest, count_critical, get_end_time, get_latest_episode_states
from offnominal.models.engines.time_scales import TimeScale

NO_EPISODE = "nothing"


class _ModelEpisode(NamedTuple):
    model_label: str
    alert: Alert


def describe_model(model: Model) -> dict[str, Any]:
    """Return the properties of `model` that `offnominal describe` prints."""
    noise_stds = zip(model.columns.signals, model.scatter, strict=True)
    return {
        "version": model.version,
        **asdict(model.columns),
        "assets_with_a_baseline": len(model.assets),
        "learn_frames": model.learn_frames,
        "scatter": {signal: float(f"{std:.3g}") for signal, std in noise_stds},
        "thresholds": {scale.name.lower(): round(float(model.detector.thresholds[scale]), 2) for scale in TimeScale},
    }


def count_totals(backtests: Mapping[str, Backtest]) -> list[dict[str, Any]]:
    """Return a row of totals for each of `backtests`, whose keys label the models."""
    rows = []
    for model_label, backtest in backtests.items():
        episodes = get_latest_episode_states(backtest.alerts)
        rows.append(
            {
                "model": model_label,
                "scored": int(backtest.mode_counts.sum()),
                "over_threshold": backtest.exceedance_count,
                "in_alert": backtest.alerting_count,
                "episodes": len(episodes),
                "critical": count_critical(episodes),
                "drifted": backtest.drifted,
            }
        )
    return rows


def _group_overlapping_episodes(episodes: list[_ModelEpisode]) -> list[list[_ModelEpisode]]:
    """Group the `episodes` of each asset that overlap in time, directly or through others. Sort by asset and onset."""
    groups: list[list[_ModelEpisode]] = []
    end_times: defaultdict[str, float] = defaultdict(lambda: -math.inf)
    for episode in sorted(episodes, key=lambda episode: (episode.alert.asset, parse_timestamp(episode.alert.onset))):
        alert = episode.alert
        if parse_timestamp(alert.onset) > end_times[alert.asset]:
            groups.append([])
        groups[-1].append(episode)
        end_times[alert.asset] = max(end_times[alert.asset], get_end_time(alert))
    return groups


def find_differences(backtests: Mapping[str, Backtest]) -> list[dict[str, Any]]:
    """Return a row for each group of overlapping episodes on which the models of `backtests` disagree.

    A row has the asset, onset and summary of the group's first episode. Under each key of `backtests` it has the
    severity and kind of that model's most severe episode in the group, or `NO_EPISODE`.
    """
    episodes = [
        _ModelEpisode(model_label, alert)
        for model_label, backtest in backtests.items()
        for alert in get_latest_episode_states(backtest.alerts)
    ]
    rows = []
    for group in _group_overlapping_episodes(episodes):
        outcomes = dict.fromkeys(backtests, NO_EPISODE)
        for model_label, alert in sorted(group, key=lambda episode: SEVERITIES.index(episode.alert.severity)):
            outcomes[model_label] = f"{alert.severity} {alert.kind}"
        if len(set(outcomes.values())) > 1:
            first = group[0].alert
            rows.append({"asset": first.asset, "onset": first.onset, **outcomes, "summary": first.summary})
    return rows
