"""The fleet's expected readings at an operating point, and the leverage of that prediction.

The model is linear in three groups of features: a sparse Gaussian process over the conditions; the conditions
themselves; and, within each regime, the discrete conditions, the lags and the decays after a start.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from offnominal.models.arrays import Array, split_into_tiles
from offnominal.models.engines.regimes import OperatingPoints
from offnominal.models.jit import compile_kernel, compile_ufunc

TILE_ROWS = 128
SHAPE_COUNT = 6  # functions of the operating point in an asset's baseline, beside its constant
PROBE_COUNT = 8  # posterior samples of the weights, which estimate the leverage
MAX_LOG_SCALE_RANGE = 30  # a signal is on a logarithmic scale if its maximum is less than this times its minimum


# These take half the time of np.arcsinh and np.sinh, whose extra precision near zero no sensor needs.
@compile_ufunc
def _compute_arcsinh(value: Any) -> Any:
    return math.copysign(math.log(abs(value) + math.sqrt(value * value + 1)), value)


@compile_ufunc
def _compute_sinh(value: Any) -> Any:
    exponential = math.exp(value)
    return (exponential - 1 / exponential) / 2


class AsinhTransform(NamedTuple):
    """The scale of the regression: logarithmic for readings well above `knee`, and linear below it."""

    knee: Array

    def forward(self, readings: Array) -> Array:
        """Convert `readings`, shape `(..., n_signals)`, from their own units to the scale of the regression."""
        return np.asarray(_compute_arcsinh(readings / self.knee))

    def inverse(self, values: Array) -> Array:
        """Convert `values`, shape `(..., n_signals)`, from the scale of the regression to their own units."""
        return np.asarray(_compute_sinh(values) * self.knee)

    def compute_slope(self, readings: Array) -> Array:
        """Return the signals' own units in one unit of this scale, near `readings`."""
        return np.asarray(np.hypot(readings, self.knee))


def fit_transform(readings: Array) -> AsinhTransform:
    """Return the transform for `readings`, shape `(n, n_signals)`.

    It is logarithmic for strictly positive signals, whose noise and faults are proportional, and otherwise linear.
    """
    low = np.nanpercentile(readings, 0.1, axis=0)
    high = np.nanmax(np.abs(readings), 0)
    return AsinhTransform(np.where(low > high / MAX_LOG_SCALE_RANGE, low / 4, 100 * high))


class FeatureMap(NamedTuple):
    kernel_scale: Array
    """`(n_conditions,)`. From standardized conditions to kernel lengths."""
    kernel_centers: Array
    """`(n_centers, n_conditions)`, in kernel lengths."""
    discrete_columns: Array
    """The indices of the discrete conditions."""
    has_regime_terms: bool

    def stack_inputs(self, located: OperatingPoints) -> Array:
        """Return, for each frame: its point in kernel lengths, then its memberships, then the regimes' inputs."""
        points = located.points * self.kernel_scale
        if not self.has_regime_terms:
            return points
        discrete = located.points[:, self.discrete_columns]
        return np.hstack([points, located.memberships, discrete, located.lags, located.start_decays])


@compile_kernel
def compute_features(inputs: Array, centers: Array, regime_count: int) -> Array:
    """Return `(n_features, n)`: a rational quadratic kernel around each center, the point, and the regimes' terms.

    Args:
        inputs: `(n, n_inputs)`, from `FeatureMap.stack_inputs`.
        centers: `(n_centers, n_conditions)`.
        regime_count: The number of memberships in `inputs`.
    """
    columns = np.ascontiguousarray(inputs.T)
    center_count, condition_count = centers.shape
    first_term = condition_count + regime_count
    term_count = max(len(columns) - first_term, 0)
    features = np.ones((center_count + condition_count + regime_count * term_count, len(inputs)))
    for center in range(center_count):
        for axis in range(condition_count):
            coordinate = centers[center, axis]
            for row in range(len(inputs)):
                features[center, row] += (columns[axis, row] - coordinate) ** 2
        for row in range(len(inputs)):
            features[center, row] = 1 / features[center, row]
    features[center_count : center_count + condition_count] = columns[:condition_count]
    for term in range(term_count):
        for regime in range(regime_count):
            index = center_count + condition_count + term * regime_count + regime
            for row in range(len(inputs)):
                features[index, row] = columns[first_term + term, row] * columns[condition_count + regime, row]
    return features


class Prediction(NamedTuple):
    """A row for each frame."""

    expected: Array
    """`(n, n_signals)`. The fleet's mean, on the scale of the regression."""
    terms: Array
    """`(n, 1 + SHAPE_COUNT)`. The regressors of an asset's baseline: 1, then the shapes."""
    leverage: Array
    """The variance of `expected`, in units of a frame's noise. It is large where training has few frames."""


class OperatingPointModel(NamedTuple):
    features: FeatureMap
    weights: Array
    """`(n_features, n_signals + SHAPE_COUNT + PROBE_COUNT)`."""
    intercept: Array

    def predict(self, located: OperatingPoints) -> Prediction:
        """Return the prediction for each frame. Tiles of one size make it independent of the batch."""
        regime_count = located.memberships.shape[1]
        tiles = split_into_tiles(self.features.stack_inputs(located), TILE_ROWS)
        parts = [compute_features(tile, self.features.kernel_centers, regime_count).T @ self.weights for tile in tiles]
        outputs = np.concatenate(parts)[: len(located.points)] + self.intercept
        expected, shapes, probes = np.split(outputs, [-SHAPE_COUNT - PROBE_COUNT, -PROBE_COUNT], axis=1)
        terms = np.column_stack([np.ones(len(shapes)), shapes])
        return Prediction(expected, terms, np.einsum("np,np->n", probes, probes) / PROBE_COUNT)
