"""The smooth part of a window's surface: a Gaussian process over both scan axes, which interpolates missing cells.

Each axis has an orthonormal basis of modes, ordered from smooth to rough. The prior variance of each product of a
smooth line mode and a smooth cell mode is estimated from the window itself. Distances are in micrometres.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.ndimage import uniform_filter1d

from offnominal.models.arrays import Array
from offnominal.models.ultrasonics.robust import compute_robust_std

LINES_PER_MODE = 7
MAX_CELL_MODES = 129
CELLS_PER_MODE = 3
MODES_PER_LINE = 14
MIN_MODE_LIMIT = 600
"""A window's trend has at most this many modes, or `MODES_PER_LINE` for each line if that is more."""
DIFFERENCE_WEIGHTS = {3: 1, 2: 1e-3, 1: 1e-5}
"""The roughness penalty by order of difference. The small weights only order the constant, tilt and curvature."""
SPECTRUM_SMOOTHING_MODES = (3, 31)
"""The spectrum is the mean of these two moving averages: one resolves a harmonic, and the other has less variance."""
MIN_SIGNAL_RATIO = 1.4
"""Modes with less than this multiple of the noise's power are left out."""
PRIOR_MEAN_MODES = 47
"""The prior mean is the profile's part in this many of the smoothest cell modes."""
POSTERIOR_SAMPLE_COUNT = 128


class Trend(NamedTuple):
    """The posterior of the Gaussian process."""

    cells_um: Array
    """The posterior mean, shape `(n_lines, n_cells)`."""
    line_basis: Array
    """Shape `(n_lines, n_line_modes)`."""
    cell_basis: Array
    """Shape `(n_cells, n_cell_modes)`."""
    modes: Array
    """The fitted modes, as flat indices into `(n_line_modes, n_cell_modes)`. Shape `(n_modes,)`."""
    precision_cholesky: Array
    """The lower Cholesky factor of their posterior precision, shape `(n_modes, n_modes)`."""

    def compute_variance(self, lines: slice) -> Array:
        """Return the posterior variance of `cells_um[lines]`, estimated from a fixed set of posterior samples."""
        noise = np.random.default_rng(0).standard_normal((len(self.modes), POSTERIOR_SAMPLE_COUNT))
        weights = np.zeros((POSTERIOR_SAMPLE_COUNT, self.line_basis.shape[1], self.cell_basis.shape[1]))
        samples = scipy.linalg.solve_triangular(self.precision_cholesky, noise, trans="T", lower=True)
        weights.reshape(POSTERIOR_SAMPLE_COUNT, -1)[:, self.modes] = samples.T
        return np.array([np.square(line @ weights @ self.cell_basis.T).mean(0) for line in self.line_basis[lines]])


@lru_cache(maxsize=64)
def _compute_open_basis(length: int) -> Array:
    """Return the modes as columns. They resemble cosines with free ends, after a constant, a tilt and a parabola."""
    penalties = [weight * np.diff(np.eye(length), order, axis=0) for order, weight in DIFFERENCE_WEIGHTS.items()]
    decomposition = np.linalg.svd(np.vstack([*penalties, np.zeros((1, length))]), full_matrices=False)
    return np.asarray(decomposition.Vh[::-1].T)


@lru_cache(maxsize=8)
def _compute_periodic_basis(length: int) -> Array:
    """Return a constant, and the sine and cosine of each harmonic below the Nyquist frequency, as columns."""
    modes = np.arange(length - 1)
    basis = np.cos(2 * np.pi * np.arange(length)[:, None] / length * ((modes + 1) // 2) - np.pi / 2 * (modes % 2))
    return np.asarray(basis / np.linalg.norm(basis, axis=0))


def _estimate_spectrum(coefficients: Array, line_mode_count: int, white_variance: float) -> Array:
    """Return the prior variance of the first `line_mode_count` rows of `coefficients`, which has all line modes.

    Chatter is uncorrelated between lines, so it has the same power in the rough line modes, and counts as noise.
    """
    power = np.square(coefficients)
    spectra = [uniform_filter1d(power, size, axis=1, mode="mirror") for size in SPECTRUM_SMOOTHING_MODES]
    spectrum = np.mean(spectra, axis=0)
    noise_power = np.asarray(white_variance)
    if len(power) > line_mode_count:
        noise_power = np.maximum(spectrum[line_mode_count : 3 * line_mode_count].mean(0), white_variance)
    spectrum = spectrum[:line_mode_count]
    return np.where(spectra[-1][:line_mode_count] > MIN_SIGNAL_RATIO * noise_power, spectrum - noise_power, 0)


def fit_trend(cells_um: Array, fill_um: Array, profile_um: Array, is_periodic: bool) -> Trend:
    """Return the posterior of the trend.

    Args:
        cells_um: Shape `(n_lines, n_cells)`, NaN where missing.
        fill_um: An estimate of the missing cells, of the same shape. It is used only to estimate the spectrum.
        profile_um: The cross-section that earlier lines had, shape `(n_cells,)`. It bridges wide gaps.
        is_periodic: Whether each line is a closed circle.
    """
    line_count, cell_count = cells_um.shape
    line_mode_count = min(line_count, 2 + line_count // LINES_PER_MODE)
    all_line_modes = _compute_open_basis(line_count)
    all_cell_modes = _compute_periodic_basis(cell_count) if is_periodic else _compute_open_basis(cell_count)
    line_basis = all_line_modes[:, :line_mode_count]
    cell_basis = np.ascontiguousarray(all_cell_modes[:, : min(MAX_CELL_MODES, cell_count // CELLS_PER_MODE | 1)])

    is_missing = np.isnan(cells_um)
    coefficients = all_line_modes.T @ np.where(is_missing, fill_um, cells_um) @ cell_basis
    noise_variance = compute_robust_std(cells_um - line_basis @ coefficients[:line_mode_count] @ cell_basis.T) ** 2
    white_variance = compute_robust_std(np.diff(cells_um, 2, axis=1) / np.sqrt(6)) ** 2
    spectrum = _estimate_spectrum(coefficients, line_mode_count, white_variance).ravel()
    spectrum[0] = max(spectrum[0], noise_variance)
    mode_count = min(np.count_nonzero(spectrum > 0), max(MIN_MODE_LIMIT, MODES_PER_LINE * line_count))
    modes = np.argsort(-spectrum, kind="stable")[:mode_count]
    line_modes, cell_modes = np.divmod(modes, cell_basis.shape[1])

    # The modes are orthonormal over the whole window, so the Gram matrix is the identity less the missing cells' part.
    cell_grams = np.array([cell_basis[row].T @ cell_basis[row] for row in is_missing])
    missing_gram = np.tensordot(line_basis[:, :, None] * line_basis[:, None], cell_grams, (0, 0))
    gram = np.eye(mode_count) - missing_gram[line_modes[:, None], line_modes, cell_modes[:, None], cell_modes]
    cholesky = np.linalg.cholesky(gram / noise_variance + np.diag(1 / spectrum[modes] + 1e-10))

    prior_mean_um = cell_basis[:, :PRIOR_MEAN_MODES] @ (profile_um @ cell_basis[:, :PRIOR_MEAN_MODES])
    weights = line_basis.T @ np.nan_to_num(cells_um - prior_mean_um) @ cell_basis / noise_variance
    solution = scipy.linalg.cho_solve((cholesky, True), weights.flat[modes], check_finite=False)
    weights[:] = 0
    weights.flat[modes] = solution
    return Trend(prior_mean_um + line_basis @ weights @ cell_basis.T, line_basis, cell_basis, modes, cholesky)
