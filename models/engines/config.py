"""The hyperparameters of the engine detector. A model stores them, so its behaviour does not change with a release.

Durations are seconds of event time. `scale_to_period` lengthens those that would span too few frames of slow data.
The groups are named tuples because numba accepts those as arguments.
"""

from typing import Any, NamedTuple


class TimingConfig(NamedTuple):
    """How the times of frames become durations."""

    period_seconds: float = 1.0
    """The usual interval between frames in training."""
    max_frame_seconds: float = 10.0
    """The most that one frame adds to a duration."""
    run_gap_seconds: float = 300.0
    """A longer gap between frames starts a new run."""
    is_frame_based: bool = False
    """Whether every frame counts as one period, as it must where a row is a flight and the intervals are irregular."""


class ScreeningConfig(NamedTuple):
    """Which readings are valid, and when an asset is off."""

    dropout_seconds: float = 8.0
    """A reading that is invalid or at rest is dropped for this long. A stop must also last this long."""
    rest_fraction: float = 0.2
    """A signal is at rest below this fraction of its running level, and below half of its running minimum."""
    off_fraction: float = 0.2
    """An asset is off when this fraction of the signals that never rest are at rest, and at least two."""
    gross_factor: float = 10.0
    """A reading is invalid above this multiple of the signal's running level."""
    stuck_factor: float = 20.0
    """A signal is stuck when it repeats a value this many times as long as it ever did in training."""
    frozen_factor: float = 3.0
    """The feed is frozen when all signals together repeat this many times as long as they ever did in training."""
    reference_seconds: float = 60.0
    """The span of the mean that the readings of a stopped asset are compared with."""


class RegressionConfig(NamedTuple):
    """The expected value of each signal."""

    kernel_center_count: int = 128
    """Inducing points of the sparse Gaussian process."""
    kernel_length: float = 2.5
    """In standard deviations of the most influential condition. It is longer for the others."""
    regime_count: int = 10
    """Clusters of operating points. Each has its own dynamics, discrete effects and variance."""
    lag_seconds: tuple[float, ...] = (3.0, 12.0, 60.0, 300.0)
    """The spans of the exponential means that describe the conditions' recent history."""
    start_seconds: tuple[float, ...] = (20.0, 120.0, 500.0)
    """The time constants of the effects that decay after a start."""
    kernel_ridges: tuple[float, ...] = (1e-7, 1e-5, 1e-3, 1e-2, 1e-1, 1.0)
    """Cross-validation chooses one of these penalties for the Gaussian process."""
    regime_ridges: tuple[float, ...] = (3.0, 300.0, 1e9)
    """The candidate penalties for the regimes' terms. The largest disables those terms."""
    max_discrete_values: int = 10
    """A condition with no more distinct values is discrete."""
    fold_count: int = 5
    """Folds of whole runs, whole assets or blocks of time."""


class EnvelopeConfig(NamedTuple):
    """The conditions that training covers. Distances are in standard deviations of the conditions."""

    min_radius: float = 0.5
    """The envelope reaches at least this far from its centers."""
    min_setting_seconds: float = 120.0
    """A combination of discrete values is known in a regime once training saw it there for this long."""
    stop_margin: float = 1.5
    """A stop is unexpected when the conditions are this much nearer to running than to any stop in training."""
    warm_up_seconds: float = 60.0
    """The state is `transient` for this long after a start."""


class BaselineConfig(NamedTuple):
    """Each asset's offset from the fleet."""

    correlation_frames: float = 30.0
    """The number of consecutive frames that carry the information of one independent frame."""
    min_frames: float = 8.0
    """A baseline of fewer frames is discarded when a frame contradicts it."""
    gross_probability: float = 1e-3
    """The probability that a healthy new asset has an offset that counts as gross."""
    prior_offset_fraction: float = 0.005
    """Until training shows otherwise, assets differ by at least this fraction of a signal."""


class WindowConfig(NamedTuple):
    """The spans of the exponential means of the residuals."""

    short_seconds: float = 8.0
    """The short time scale."""
    reference_seconds: float = 60.0
    """The earlier mean that the short one is compared with to find a step."""
    medium_seconds: float = 300.0
    """The medium time scale. It is at most a third of the learning period."""
    long_seconds: float = 0.0
    """The long time scale. `scale_to_learning_period` sets it to the learning period."""


class ThresholdConfig(NamedTuple):
    """The variances of healthy residuals, and the thresholds on their scores."""

    percentile: float = 99.9
    """Of the held-out distances (Eq. 2 of KIL-AdaVAE)."""
    margin: float = 1.5
    """The threshold is this multiple of that percentile."""
    small_sample_weight: float = 0.35
    """The margin grows by this multiple of sqrt(signals / independent windows)."""
    noise_probability: float = 1e-5
    """No threshold is so low that Gaussian noise exceeds it more often."""
    min_window_count: float = 10.0
    """A slow time scale is not used when the history holds fewer of its windows, because it cannot be calibrated."""
    max_tail_factor: float = 2.5
    """Errors have heavier tails where their variance is high. So a standard deviation that is k times the
    usual one is multiplied by sqrt(k), up to this limit."""
    leverage_exponent: float = 0.1
    """Where the leverage is k times its 80th percentile, a standard deviation is multiplied by this power of k."""
    variance_ridge: float = 3.0
    """The penalty on the variance models' coefficients, in independent windows."""
    new_asset_weight: float = 20.0
    """The model error of an asset that training did not see is taken as 1 + this / (training assets) times larger."""
    max_new_asset_factor: float = 3.5
    """The upper limit of the factor that `new_asset_weight` gives."""
    resolution_fraction: float = 1e-4
    """No signal is taken to be more accurate than this fraction of its level."""
    min_independent_values: float = 10.0
    """A signal with a smaller effective sample size is drifting: the history does not cover its range."""
    drift_factor: float = 20.0
    """The standard deviation of a drifting signal is multiplied by this."""
    outside_factor: float = 1.5
    """Outside the envelope only a step counts, and it must be this many times the norm of an outlier."""


class EpisodeConfig(NamedTuple):
    """When an alert fires, pages and resolves. A score of 1 is the threshold."""

    debounce_seconds: float = 4.0
    """A score must stay over the threshold for this long after its first frame."""
    debounce_excess: float = 0.3
    """A score that exceeds the threshold by less than this must stay there longer in proportion, up to ten times."""
    release_score: float = 0.4
    """Hysteresis: a time scale that an episode left above this cannot open another until it falls below it."""
    critical_seconds: float = 120.0
    """A fault is critical when the integral of score^2 - `critical_drift` reaches this."""
    critical_drift: float = 0.8
    """A squared score below this never makes a fault critical."""
    min_critical_seconds: float = 3.0
    """However large a fault is, it takes this long to become critical."""
    min_recovery_seconds: float = 16.0
    """An episode resolves on contrary evidence for twice its duration, but at least this long."""
    max_recovery_seconds: float = 0.0
    """The upper limit of the recovery time. `scale_to_learning_period` sets it to an eighth of the learning period."""
    escalation_factor: float = 2.0
    """A fault is clearly worse when a signal significantly exceeds this multiple of its announced deviation."""
    degradation_ratio: float = 0.4
    """A deviation is degradation when this fraction of it is already in the long mean."""
    isolation_ratio: float = 0.97
    """A sensor is isolated when it alone explains this fraction of the squared Mahalanobis norm."""
    min_redundancy: float = 0.5
    """Other signals can contradict a signal when they explain this fraction of its slow variance."""
    mean_seconds: float = 16.0
    """The span of the mean deviation that an alert quotes."""
    data_timeout_seconds: float = 300.0
    """A data alert fires when an asset could not be monitored for this long."""


class DetectorConfig(NamedTuple):
    """The hyperparameters of every stage."""

    timing: TimingConfig = TimingConfig()
    screening: ScreeningConfig = ScreeningConfig()
    regression: RegressionConfig = RegressionConfig()
    envelope: EnvelopeConfig = EnvelopeConfig()
    baseline: BaselineConfig = BaselineConfig()
    windows: WindowConfig = WindowConfig()
    thresholds: ThresholdConfig = ThresholdConfig()
    episodes: EpisodeConfig = EpisodeConfig()


def _extend_durations[Config: Any](config: Config, period_seconds: float, **min_frames: float) -> Config:
    durations = {name: max(getattr(config, name), count * period_seconds) for name, count in min_frames.items()}
    extended: Config = config._replace(**durations)
    return extended


def scale_to_period(config: DetectorConfig, period_seconds: float) -> DetectorConfig:
    """Return `config` for frames `period_seconds` apart: each duration spans at least a few frames."""
    timing = config.timing._replace(
        period_seconds=period_seconds, is_frame_based=period_seconds >= config.timing.max_frame_seconds
    )
    return config._replace(
        timing=_extend_durations(timing, period_seconds, max_frame_seconds=1, run_gap_seconds=20),
        screening=_extend_durations(config.screening, period_seconds, dropout_seconds=3, reference_seconds=3),
        windows=_extend_durations(
            config.windows, period_seconds, short_seconds=4, reference_seconds=20, medium_seconds=20
        ),
        episodes=_extend_durations(
            config.episodes,
            period_seconds,
            critical_seconds=2,
            min_recovery_seconds=16,
            mean_seconds=8,
            data_timeout_seconds=10,
        ),
    )


def scale_to_learning_period(config: DetectorConfig, learn_frames: int) -> DetectorConfig:
    """Return `config` with its slow durations set from the `learn_frames` in which a baseline is learned."""
    learn_seconds = learn_frames * config.timing.period_seconds
    medium_seconds = max(min(config.windows.medium_seconds, learn_seconds / 3), config.windows.short_seconds)
    max_recovery_seconds = max(learn_seconds / 8, config.episodes.min_recovery_seconds)
    return config._replace(
        windows=config.windows._replace(medium_seconds=medium_seconds, long_seconds=learn_seconds),
        episodes=config.episodes._replace(max_recovery_seconds=max_recovery_seconds),
    )
