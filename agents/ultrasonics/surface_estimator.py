"""The nominal surface of each strip of an inspection, and the schedule on which its CSDI network is trained."""

from typing import NamedTuple

import numpy as np
import torch

from offnominal.agents.ultrasonics.blocks import AcquisitionSetup
from offnominal.agents.ultrasonics.reassembly import ReassemblyBuffer
from offnominal.agents.ultrasonics.reference_tracker import TrackedWindow
from offnominal.models.arrays import Array, select_rows
from offnominal.models.compute import fork_seeded_rng
from offnominal.models.ultrasonics.csdi import Csdi
from offnominal.models.ultrasonics.depth import convert_tof_to_um
from offnominal.models.ultrasonics.echo_anomaly import find_anomalous_echoes
from offnominal.models.ultrasonics.grid import CellGrid
from offnominal.models.ultrasonics.surface import (
    NominalPartition,
    SurfaceEstimate,
    WindowPicks,
    estimate_surface,
    partition_ascans,
    standardize_residuals,
)

INITIAL_TRAINING_STEPS = 150
INITIAL_LEARNING_RATE = 0.02
FINE_TUNING_STEPS = 1
FINE_TUNING_LEARNING_RATE = 0.001
RETRAINING_SCALE_RATIO = 2.0
"""CSDI is trained again if the residuals grow or shrink by this factor, as when chatter starts."""


class StripSurface(NamedTuple):
    """The result for the `padded_strip` rows of a window, in arrays of shape `(n_lines, ascans_per_line)`."""

    nominal: SurfaceEstimate
    """NaN outside the scan, and wherever the window has no nominal data."""
    is_nominal: Array
    is_slipping: Array
    """Where the head may have slipped, so that no depth is valid."""


class SurfaceEstimator:
    """Trains CSDI on the first window that has nominal data, and fine-tunes it on each later window.

    Args:
        setup: The inspection's acquisition setup.
        device: Where the network runs.
        seed: Seeds the weights, and together with the line number, each strip's training and sampling.

    Attributes:
        trained_scale_um: The scale of the residuals when CSDI was last trained in full, or 0 if it is untrained.
    """

    def __init__(self, setup: AcquisitionSetup, device: torch.device, seed: int) -> None:
        self._setup = setup
        self._seed = seed
        self._grid = CellGrid(setup.ascans_per_line, setup.is_helical)
        with fork_seeded_rng(seed):
            self.csdi = Csdi(conditional=setup.imputer == "csdi").to(device)
        self.trained_scale_um = 0.0

    def estimate_strip(
        self, buffer: ReassemblyBuffer, window: TrackedWindow | None, is_degraded: Array, labels: Array
    ) -> StripSurface:
        """Return the nominal surface of the current strip.

        Args:
            buffer: The window.
            window: Its reference, or None if it has no echo.
            is_degraded: Whether each echo is lost, weak or doubled, shape `(buffer.line_count, ascans_per_line)`.
            labels: An `AnalystLabel` for each A-scan, of the same shape.
        """
        setup = self._setup
        rows = buffer.scanned_rows
        partition = None
        if window:
            distance_um = buffer.split_lines(convert_tof_to_um(buffer.tof_us, setup.sound_speed_m_s))
            has_anomalous_echo = buffer.split_lines(find_anomalous_echoes(buffer.echo_errors, setup.echo_percentile))
            picks = select_rows(WindowPicks(distance_um, has_anomalous_echo, is_degraded, labels), rows)
            partition = partition_ascans(
                picks, window.cells_um, window.reference, window.rings, self._grid, echo_only=setup.partition == "echo"
            )

        surface = SurfaceEstimate(np.full(labels.shape, np.nan), np.full(labels.shape, np.nan), np.zeros(labels.shape))
        is_nominal = np.zeros(labels.shape, bool)
        is_slipping = np.zeros(labels.shape, bool)
        strip = buffer.padded_strip
        if partition is not None:
            seed = self._seed + buffer.next_line
            self._train_csdi(partition, seed)
            start = max(strip.start, rows.start)
            stop = min(strip.stop, rows.stop)
            lines = slice(start - rows.start, stop - rows.start)
            for target, source in zip(
                surface, estimate_surface(partition, self.csdi, lines, self._grid, seed), strict=True
            ):
                target[start:stop] = source
            is_nominal[rows] = partition.is_nominal
            is_slipping[rows] = self._grid.repeat_cells(partition.alignment.is_slipping)
        return StripSurface(select_rows(surface, strip), is_nominal[strip], is_slipping[strip])

    def _train_csdi(self, partition: NominalPartition, seed: int) -> None:
        series, scale_um = standardize_residuals(partition)
        if 1 / RETRAINING_SCALE_RATIO < self.trained_scale_um / scale_um < RETRAINING_SCALE_RATIO:
            self.csdi.fit(series, FINE_TUNING_STEPS, FINE_TUNING_LEARNING_RATE, seed)
        else:
            self.csdi.fit(series, INITIAL_TRAINING_STEPS, INITIAL_LEARNING_RATE, seed)
            self.trained_scale_um = scale_um
