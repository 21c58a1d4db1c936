"""Transferring baselines from one model to the next.

A baseline is an offset from its model's regression. The old model and baseline predict the asset's readings
across the envelope, and the new baseline is fitted to those predictions as if they were measurements.
"""

from typing import NamedTuple

import numpy as np

from offnominal.models.arrays import Array
from offnominal.models.engines.config import RegressionConfig
from offnominal.models.engines.operating_point import AsinhTransform, OperatingPointModel, Prediction
from offnominal.models.engines.regimes import ConditionSpace, locate_steady_conditions

MIN_LEVERAGE = 1e-3  # bounds the weight of a probe


class BaselineReference(NamedTuple):
    """The origin of a model's baselines: its steady-state predictions at a set of probe conditions."""

    conditions: Array
    """`(n_probes, n_conditions)`, in the conditions' own units."""
    prediction: Prediction
    transform: AsinhTransform


def build_reference(
    transform: AsinhTransform,
    space: ConditionSpace,
    model: OperatingPointModel,
    config: RegressionConfig,
    conditions: Array | None = None,
) -> BaselineReference:
    """Return the reference of a regression.

    Args:
        transform: The scale of the regression.
        space: The standardization of the conditions.
        model: The regression.
        config: Its hyperparameters.
        conditions: `(n_probes, n_conditions)`, in their own units. The default is the kernel centers of `model`.
    """
    if conditions is None:
        conditions = space.mean + space.std * model.features.kernel_centers / model.features.kernel_scale
    return BaselineReference(conditions, model.predict(locate_steady_conditions(conditions, space, config)), transform)


class BaselineTransfer:
    """The linear map from the baselines of one model to those of another."""

    def __init__(self, old: BaselineReference, new: BaselineReference, prior: Array, frame_count: int) -> None:
        """Prepare the transfer between two references at the same conditions.

        Args:
            old: The reference of the model that learned the baselines.
            new: The reference of the model that receives them.
            prior: `(TERM_COUNT, TERM_COUNT)`. The covariance of a baseline before any frame.
            frame_count: The total weight of the probes, in frames.
        """
        self._old = old
        self._new = new
        weights = 1 / (old.prediction.leverage + new.prediction.leverage + MIN_LEVERAGE)
        weighted = new.prediction.terms.T * weights * frame_count / weights.sum()
        self._covariance = np.linalg.inv(weighted @ new.prediction.terms + np.linalg.inv(prior))
        self._gain = self._covariance @ weighted

    def transfer_baselines(self, coefficients: Array, covariances: Array) -> tuple[Array, Array]:
        """Return the coefficients and covariances under the new model, in the same shapes.

        Args:
            coefficients: `(n_assets, TERM_COUNT, n_signals)`, under the old model.
            covariances: `(n_assets, TERM_COUNT, TERM_COUNT)`.
        """
        old = self._old.prediction
        readings = self._old.transform.inverse(old.expected + old.terms @ coefficients)
        new_coefficients = self._gain @ (self._new.transform.forward(readings) - self._new.prediction.expected)
        jacobian = self._gain @ old.terms
        return new_coefficients, jacobian @ covariances @ jacobian.T + self._covariance
