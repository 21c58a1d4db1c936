"""The optional classifier of episodes. From an episode's samples, LGAd predicts its class and its novelty."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from offnominal.agents.engines.exemplars import EpisodeSample
from offnominal.agents.engines.model import Model
from offnominal.agents.serialization import StorageFormat
from offnominal.models.arrays import Array
from offnominal.models.compute import fork_seeded_rng
from offnominal.models.errors import CorruptDataError, InvalidInputError
from offnominal.models.lgad import TRAINING_STEPS, UNLABELLED, Lgad, Series
from offnominal.models.weights import export_weights, import_weights

FORMAT = StorageFormat("classifier", version=1)
METADATA_SIZE = 1  # the episode's log magnitude, which depends on its class but is independent of its shape
MEAN_SQUARE_EPSILON = 1e-6
MIN_SAMPLES = 8
PREFIX_COUNT = 4  # each episode is also learned truncated, because live episodes are classified before they end
MAX_LISTED_CLASSES = 5
FRAME_NOISE_FACTOR = 3.0  # the noise of one frame, relative to that of the short mean that the detector whitens

EpisodeSeries = Sequence[EpisodeSample]
"""The samples of one episode, in time order."""


@dataclass(frozen=True)
class Classifier:
    """A trained LGAd network and its preprocessing. It works with any model that has all of its `signals`."""

    signals: list[str]
    whitening_matrix: Array
    """`(n_signals, n_signals)`: maps deviations in the signals' own units to noise of unit variance."""
    classes: list[str]
    network: Lgad

    def check_signals(self, model: Model) -> None:
        """Raise `InvalidInputError` if `model` lacks any of `signals`, whose deviations would be read as 0."""
        missing = [signal for signal in self.signals if signal not in model.columns.signals]
        if missing:
            raise InvalidInputError(f"the classifier needs signals that the model lacks: {', '.join(missing)}")

    def build_network_input(self, samples: EpisodeSeries) -> Series:
        """Whiten `samples`. A reading that is missing from a sample counts as a deviation of 0."""
        deviations = np.array([[sample.deviations.get(signal, 0) for signal in self.signals] for sample in samples])
        values = np.arcsinh(deviations @ self.whitening_matrix)
        log_magnitude = np.log(np.square(values).mean() + MEAN_SQUARE_EPSILON) / 2
        return Series(np.array([sample.seconds for sample in samples]), values, np.array([log_magnitude]))

    def predict(self, samples: EpisodeSeries) -> dict[str, Any]:
        """Classify the episode that has `samples`.

        Returns:
            Fields for the alert's `details`, or none with fewer than `MIN_SAMPLES` samples. `classes` maps the most
            probable classes to their probabilities, in descending order. `novelty` is the negative of LGAd's
            information anomaly score, so it is high for an episode that resembles no class.
        """
        if len(samples) < MIN_SAMPLES:
            return {}
        (probabilities,), (information_score,) = self.network.predict([self.build_network_input(samples)])
        top_indices = np.argsort(-probabilities, kind="stable")[:MAX_LISTED_CLASSES]
        classes = {self.classes[index]: round(float(probabilities[index]), 3) for index in top_indices}
        return {"classes": classes, "novelty": round(-float(information_score), 1)}

    def to_bytes(self) -> bytes:
        """Return the contents of a classifier file."""
        metadata = {"signals": self.signals, "classes": self.classes}
        weights = export_weights(self.network.get_stored_layers(), "lgad")
        return FORMAT.serialize(metadata, {"white": self.whitening_matrix} | weights)

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device) -> Self:
        """Load `data`, as returned by `to_bytes`, onto `device`. Raise `CorruptDataError` if it is damaged."""
        _, metadata, arrays = FORMAT.deserialize(data)
        try:
            network = Lgad(len(metadata["signals"]), METADATA_SIZE, len(metadata["classes"]))
            import_weights(network.get_stored_layers(), "lgad", arrays)
        except TypeError as error:
            raise CorruptDataError(f"a damaged classifier: {error}") from error
        return cls(metadata["signals"], arrays["white"], metadata["classes"], network.to(device))


def train_classifier(
    model: Model,
    episodes: Mapping[str, EpisodeSeries],
    class_names: Mapping[str, str],
    unnamed_class_count: int,
    seed: int,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Classifier:
    """Train a classifier on the device of `model`.

    Args:
        model: Provides the signals and their noise covariance.
        episodes: The samples of each episode, by episode ID.
        class_names: The known labels, by episode ID.
        unnamed_class_count: How many more classes, `class-1` and so on, to find among the unlabelled episodes.
        seed: Seeds the initial weights and the training.
        on_progress: Called after each step with the fraction of the work that the step did.
    """
    detector = model.detector
    named_classes = sorted({class_names[episode_id] for episode_id in episodes if episode_id in class_names})
    classes = named_classes + [f"class-{index + 1}" for index in range(unnamed_class_count)]
    whitening_matrix = detector.signature_whitening / (FRAME_NOISE_FACTOR * detector.typical_slope[:, None])
    with fork_seeded_rng(seed):
        network = Lgad(len(whitening_matrix), METADATA_SIZE, len(classes)).to(detector.scorer.latent_mean.device)
    classifier = Classifier(model.columns.signals, whitening_matrix, classes, network)

    inputs = []
    labels = []
    for episode_id, samples in episodes.items():
        label = named_classes.index(class_names[episode_id]) if episode_id in class_names else UNLABELLED
        prefix_lengths = np.linspace(0, len(samples), PREFIX_COUNT + 1, dtype=int)[1:]
        for length in np.unique(prefix_lengths.clip(MIN_SAMPLES)):
            inputs.append(classifier.build_network_input(samples[:length]))
            labels.append(label)
    network.fit(inputs, np.array(labels), seed, lambda: on_progress(1 / TRAINING_STEPS))
    return classifier
