"""The HTML report of a backtest. Each figure and table has a size limit, so a large fleet's report loads quickly."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from sklearn.manifold import TSNE

from offnominal.agents.alert import Alert
from offnominal.agents.catalogue.clustering import CLUSTER_RADIUS
from offnominal.agents.timestamps import format_timestamp, parse_timestamp
from offnominal.daemon.engines.backtest import Backtest, format_summary, get_end_time, get_latest_episode_states
from offnominal.daemon.engines.backtest_output import ALERTS_FILE, FrameSpool
from offnominal.daemon.engines.row_index import add_asset_row_index
from offnominal.daemon.html_report import Section, create_figure, write_report
from offnominal.models.arrays import Array

MAX_TABLE_ROWS = 1000
MAX_LISTED_ASSETS = 10  # per fault type

MAX_TIMELINE_ASSETS = 50
MAX_TIMELINE_BINS = 900
MAX_TIMELINE_EPISODES = 1000
MIN_TIMELINE_SCORE = 1e-3  # the color scale is logarithmic
MAX_ASSET_LABEL_LENGTH = 16
MINUTE_TIMESTAMP_LENGTH = len("2027-01-15T08:00")

MIN_TSNE_SAMPLES = 4
MAX_TSNE_SAMPLES = 300

MAX_EPISODE_PLOTS = 8
MAX_PLOTTED_SIGNALS = 2
MAX_SIGNAL_LABEL_LENGTH = 40
FRAMES_BEFORE_ONSET = 60
FRAMES_AFTER_ONSET = 120

PALETTE = [*colormaps["tab20"](range(0, 20, 2)), *colormaps["tab20"](range(1, 20, 2))]  # dark shades first
DEFAULT_COLOR = "#555555"
EXPECTED_COLOR = "#8a97a8"
OBSERVED_COLOR = "#c0392b"


def _count_asset_frames(spool: FrameSpool) -> pl.DataFrame:
    """Return a row for each asset, with its number of scored `frames` and of `alerting` ones."""
    totals = pl.DataFrame()
    for part in spool.read_parts():
        counts = part.drop_nulls("score").select("asset", pl.col("alerting").cast(int), frames=pl.lit(1, pl.Int64))
        totals = pl.concat([totals, counts], how="diagonal").group_by("asset").sum()
    return totals


def _format_signature(fault_type: dict[str, Any]) -> str:
    deviations = ", ".join(f"{signal} {deviation:+g}" for signal, deviation in fault_type["signature"].items())
    assets = ", ".join(fault_type["assets"][:MAX_LISTED_ASSETS])
    if len(fault_type["assets"]) > MAX_LISTED_ASSETS:
        assets += " and more"
    return f"{deviations} (on {assets})"


class BacktestReport:
    """The report of a finished `backtest`, whose frames are in `spool`."""

    def __init__(self, backtest: Backtest, spool: FrameSpool) -> None:
        self._backtest = backtest
        self._spool = spool
        self._episodes = get_latest_episode_states(backtest.alerts)
        self._fault_types = sorted(backtest.fault_types.values(), key=lambda fault_type: -fault_type["episodes"])
        self._colors = dict(zip((fault_type["id"] for fault_type in self._fault_types), PALETTE, strict=False))

    def write(self, path: Path) -> None:
        """Write the report to `path`."""
        notes = [f"Model {self._backtest.model.version}.", *format_summary(self._backtest)]
        write_report(path, "Backtest", notes, self._build_sections())

    def _build_sections(self) -> Iterator[Section]:
        asset_totals = _count_asset_frames(self._spool)
        if len(asset_totals):
            yield self._build_timeline(asset_totals)
        if self._fault_types:
            yield self._build_fault_type_table()
            yield self._build_latent_space_section()
        if self._episodes:
            yield from self._build_episode_plots()
            yield self._build_episode_table()

    def _get_color(self, fault_type: str | None) -> Any:
        return self._colors.get(fault_type, DEFAULT_COLOR)

    def _read_scored_frames(self, assets: list[str]) -> Iterator[pl.DataFrame]:
        """Yield the scored frames of `assets`, with the `row_index` of each among those of its asset."""
        row_counts = Counter[str]()
        for part in self._spool.read_parts():
            rows = part.filter(pl.col("asset").is_in(assets) & pl.col("score").is_not_null())
            if len(rows):
                yield add_asset_row_index(rows, row_counts)

    def _bin_scores(self, assets: list[str], bin_frames: int, bin_count: int) -> tuple[Array, Array]:
        """Return the maximum score and the first time in each bin, both `(len(assets), bin_count)`. NaN is empty."""
        scores = np.full((len(assets), bin_count), np.nan)
        start_times = np.full_like(scores, np.nan)
        for part in self._read_scored_frames(assets):
            asset_indexes = part["asset"].cast(pl.Enum(assets)).to_physical().to_numpy()
            bins = (asset_indexes, part["row_index"].to_numpy() // bin_frames)
            np.fmax.at(scores, bins, part["score"].to_numpy().clip(MIN_TIMELINE_SCORE).astype(float))
            np.fmin.at(start_times, bins, part["time"].to_numpy())
        order = np.argsort(start_times, axis=1, kind="stable")  # a flight may have arrived after a later one
        return np.take_along_axis(scores, order, 1), np.take_along_axis(start_times, order, 1)

    def _build_timeline(self, asset_totals: pl.DataFrame) -> Section:
        ranked = asset_totals.sort("alerting", "asset", descending=[True, False])
        selected = ranked.head(MAX_TIMELINE_ASSETS).sort("asset")
        assets = selected["asset"].to_list()
        frame_counts = selected["frames"].to_numpy()
        bin_frames = math.ceil(frame_counts.max() / MAX_TIMELINE_BINS)
        bin_count = math.ceil(frame_counts.max() / bin_frames)
        scores, start_times = self._bin_scores(assets, bin_frames, bin_count)

        figure = create_figure(height=1.6 + 0.17 * len(assets), left=0.2)
        axes = figure.subplots()
        extent = (0, bin_count * bin_frames, len(assets) - 0.5, -0.5)
        norm = LogNorm(vmin=0.3, vmax=10)
        image = axes.imshow(scores, cmap="Greys", norm=norm, aspect="auto", interpolation="none", extent=extent)
        figure.colorbar(
            image, label="score; 1 is the threshold", ticks=[1, 3, 10], format="%g", fraction=0.08, aspect=40, pad=0.01
        )
        episodes = [episode for episode in self._episodes if episode.asset in assets]
        for episode in episodes[:MAX_TIMELINE_EPISODES]:
            row = assets.index(episode.asset)
            bins = np.searchsorted(start_times[row], [parse_timestamp(episode.onset), get_end_time(episode)])
            span = (bin_frames * bins).clip(0, frame_counts[row])
            axes.plot(span, [row, row], "-o", color=self._get_color(episode.fault_type), markersize=5, markevery=[0])
        labels = [
            f"{asset[:MAX_ASSET_LABEL_LENGTH]}, from {format_timestamp(time)[:MINUTE_TIMESTAMP_LENGTH]}"
            for asset, time in zip(assets, start_times[:, 0], strict=True)
        ]
        axes.set_yticks(range(len(assets)), labels, size=8)
        axes.set_xlabel("the asset's frames, in order of time")
        note = "Each coloured line is an episode, in the colour of its fault type."
        if len(assets) < len(asset_totals):
            note += f" Of {len(asset_totals):,} assets, these {len(assets)} were longest in alert."
        return Section("Scores and episodes", note, figure)

    def _build_fault_type_table(self) -> Section:
        fields = ("id", "kind", "episodes", "first_seen", "last_seen")
        rows = [
            [*(fault_type[field] for field in fields), _format_signature(fault_type)]
            for fault_type in self._fault_types[:MAX_TABLE_ROWS]
        ]
        column_names = ["Type", "Kind", "Episodes", "First seen", "Last seen", "Signature"]
        note = "Signatures are in the signals' own units, at typical readings."
        return Section("Catalogue", note, column_names=column_names, rows=rows)

    def _build_episode_table(self) -> Section:
        rows = [
            [episode.asset, episode.onset, episode.state, episode.severity, episode.fault_type, episode.summary]
            for episode in self._episodes[:MAX_TABLE_ROWS]
        ]
        column_names = ["Asset", "Onset", "State", "Severity", "Fault type", "Reason"]
        note = f"The first {len(rows):,}; {ALERTS_FILE} has all." if len(rows) < len(self._episodes) else ""
        return Section("Episodes", note, column_names=column_names, rows=rows)

    def _build_latent_space_section(self) -> Section:
        figure = create_figure(height=4.5)
        reachability_axes, embedding_axes, legend_axes = figure.subplots(1, 3, width_ratios=[3, 3, 1])
        self._plot_reachability(reachability_axes)
        self._plot_embedding(embedding_axes)
        handles = [
            Line2D([], [], color=color, marker="o", linestyle="", label=fault_type)
            for fault_type, color in self._colors.items()
        ]
        legend_axes.legend(handles=handles, loc="upper left", borderaxespad=0)
        legend_axes.set_axis_off()
        return Section("Fault types in the latent space", figure=figure)

    def _plot_reachability(self, axes: Axes) -> None:
        reachability, fault_types = self._backtest.pipeline.catalogue_handler.catalogue.compute_reachability_plot()
        colors = [self._get_color(fault_type) for fault_type in fault_types]
        heights = reachability.clip(0.01, 2)  # keeps zero visible; unit vectors are at most 2 apart
        line_width = min(250 / max(len(heights), 1), 12)  # in points
        axes.vlines(range(len(heights)), 0, heights, colors=colors, linewidth=line_width)
        axes.axhline(CLUSTER_RADIUS, color="black", linestyle="--", linewidth=1)
        axes.set(title="Reachability: a bar above the line starts a type", xlabel="episodes, in OPTICS order")
        axes.set(xticks=[], ylim=(0, None))

    def _plot_embedding(self, axes: Axes) -> None:
        """Plot the t-SNE embedding of the latent vectors of a random subset of the episode samples."""
        # Only samples have the field "seconds"; the other messages are exemplars.
        messages = [message for message in self._backtest.episode_messages if "seconds" in orjson.loads(message)]
        indexes = np.random.default_rng(0).permutation(len(messages))[:MAX_TSNE_SAMPLES]
        samples = [orjson.loads(messages[index]) for index in indexes]
        if len(samples) >= MIN_TSNE_SAMPLES:
            detector = self._backtest.model.detector
            deviations = np.array([list(sample["deviations"].values()) for sample in samples])
            latents, _ = detector.locate_signatures(deviations / detector.typical_slope)
            tsne = TSNE(perplexity=min(20, len(samples) / 4), init="random", max_iter=400, random_state=0)
            fault_types = {episode.id: episode.fault_type for episode in self._episodes}
            colors = [self._get_color(fault_types[sample["id"]]) for sample in samples]
            x, y = tsne.fit_transform(latents).T
            axes.scatter(x, y, s=14, c=colors)
        axes.set(title="t-SNE of the latents of frames in episodes", xticks=[], yticks=[])

    def _select_plotted_episodes(self) -> list[Alert]:
        """Return one episode of each fault type before a second of any, and critical ones first."""
        ranked = sorted(self._episodes, key=lambda episode: episode.severity != "critical")
        first_by_type = {episode.fault_type: episode for episode in reversed(ranked)}
        ranked.sort(key=lambda episode: first_by_type[episode.fault_type] is not episode)
        return ranked[:MAX_EPISODE_PLOTS]

    def _build_episode_plots(self) -> Iterator[Section]:
        episodes = self._select_plotted_episodes()
        before_onset = [pl.DataFrame() for _ in episodes]
        after_onset = [pl.DataFrame() for _ in episodes]
        for part in self._read_scored_frames(list({episode.asset for episode in episodes})):
            for index, episode in enumerate(episodes):
                rows = part.filter(asset=episode.asset)
                is_before_onset = pl.col("time") < parse_timestamp(episode.onset)
                before = pl.concat([before_onset[index], rows.filter(is_before_onset)], how="diagonal")
                after = pl.concat([after_onset[index], rows.remove(is_before_onset)], how="diagonal")
                before_onset[index] = before.sort("time", maintain_order=True).tail(FRAMES_BEFORE_ONSET).rechunk()
                after_onset[index] = after.sort("time", maintain_order=True).head(FRAMES_AFTER_ONSET).rechunk()
        for index, episode in enumerate(episodes):
            title = "Observed against expected" if index == 0 else ""
            yield self._build_episode_plot(title, episode, before_onset[index], after_onset[index])

    def _build_episode_plot(self, title: str, episode: Alert, before: pl.DataFrame, after: pl.DataFrame) -> Section:
        """Plot the score and the leading signals of `episode`, over the frames `before` and `after` its onset."""
        rows = pl.concat([before, after])
        offsets = np.arange(-len(before), len(after))
        figure = create_figure(height=2.0)
        panel_count = 1 + MAX_PLOTTED_SIGNALS
        score_axes = figure.add_subplot(1, panel_count, 1)
        score_axes.plot(offsets, rows["score"], color=self._get_color(episode.fault_type), linewidth=1)
        score_axes.axhline(1, color="black", linestyle="--", linewidth=1)
        score_axes.set(title="score", xlabel="frames since the onset")
        for index, signal in enumerate(list(episode.deviations)[:MAX_PLOTTED_SIGNALS]):
            column = self._backtest.model.columns.signals.index(signal)
            axes = figure.add_subplot(1, panel_count, 2 + index)
            axes.plot(offsets, rows["expected"].arr.get(column), color=EXPECTED_COLOR, linewidth=2, label="expected")
            axes.plot(offsets, rows["observed"].arr.get(column), color=OBSERVED_COLOR, linewidth=1, label="observed")
            axes.set_title(signal[:MAX_SIGNAL_LABEL_LENGTH])
            if index == 0:
                axes.legend()
        for axes in figure.axes:
            axes.locator_params(nbins=4)
        return Section(title, f"{episode.onset}: {episode.summary}", figure)
