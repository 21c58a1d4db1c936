"""How well LGAd's novelty separates unseen fault types from known ones, on Tennessee Eastman.

Each fold holds three of 18 fault types out of training. An episode is 120 to 480 consecutive rows of a faulty run,
with samples dropped at random. Training episodes come from the data set's training runs, and test episodes from its
test runs.

python -m benchmarks.novelty [DROPPED_FRACTION] [SEED]
"""

import sys
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from benchmarks import reference
from offnominal.agents.catalogue.classifier import train_classifier
from offnominal.agents.engines.exemplars import EpisodeSample, convert_to_own_units
from offnominal.agents.engines.frames import Columns, Frames
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.daemon.engines.training import train_model
from offnominal.models.compute import use_reproducible_compute

FAULTS = [fault for fault in range(1, 22) if fault not in (3, 9, 15)]  # Those three do not show in the signals.
FOLD_COUNT = 6
EPISODES_PER_FAULT = 20
FRAME_SECONDS = 180.0
TEST_ONSET_ROW = 160
DATA_DIRECTORY = reference.DIRECTORY / "data/tep"


class Episode(NamedTuple):
    fault: int
    samples: list[EpisodeSample]
    direction: np.ndarray
    """Its point in the catalogue's latent space."""


def build_frames(values):
    return Frames(["plant"] * len(values), FRAME_SECONDS * np.arange(len(values)), values)


def sample_episodes(model, file_suffix, onset_row, dropped_fraction, rng):
    for fault in FAULTS:
        frames = build_frames(np.loadtxt(DATA_DIRECTORY / f"d{fault:02}{file_suffix}.dat.gz"))
        residuals = model.detector.fill_missing(FleetMonitor(model).watch(frames).scored.baseline.residuals)
        for _ in range(EPISODES_PER_FAULT):
            length = rng.integers(120, 481)
            start = rng.integers(onset_row, len(residuals) - length + 1)
            rows = start + np.flatnonzero(rng.random(length) >= dropped_fraction)
            samples = [
                EpisodeSample("", "", FRAME_SECONDS * (row - start), convert_to_own_units(model, residuals[row]))
                for row in rows
            ]
            directions, _ = model.detector.locate_signatures(residuals[rows].mean(0, keepdims=True))
            yield Episode(fault, samples, directions[0])


def evaluate_fold(model, training_episodes, test_episodes, unseen_faults, seed):
    """Return the AUROC of LGAd's novelty, that of the nearest exemplar's distance, and the accuracy on known types."""
    known = {
        str(index): episode for index, episode in enumerate(training_episodes) if episode.fault not in unseen_faults
    }
    series = {key: episode.samples for key, episode in known.items()}
    labels = {key: str(episode.fault) for key, episode in known.items()}
    classifier = train_classifier(model, series, labels, 0, seed)

    predictions = [classifier.predict(episode.samples) for episode in test_episodes]
    true_faults = np.array([episode.fault for episode in test_episodes])
    predicted_faults = np.array([int(next(iter(prediction["classes"]))) for prediction in predictions])
    is_unseen = np.isin(true_faults, unseen_faults)
    exemplars = [episode.direction for episode in known.values()]
    distances = cdist([episode.direction for episode in test_episodes], exemplars).min(1)
    return (
        roc_auc_score(is_unseen, [prediction["novelty"] for prediction in predictions]),
        roc_auc_score(is_unseen, distances),
        np.mean((predicted_faults == true_faults)[~is_unseen]),
    )


def print_row(title, novelty_auroc, distance_auroc, accuracy):
    print(f"{title!s:<14}{novelty_auroc:10.3f}{distance_auroc:18.3f}{accuracy:22.3f}", flush=True)


def main(dropped_fraction="0.7", seed="1"):
    rng = np.random.default_rng(int(seed))
    history = build_frames(np.loadtxt(DATA_DIRECTORY / "d00.dat.gz").T)
    columns = Columns("time", None, [], [f"x{index}" for index in range(history.values.shape[1])])
    model = train_model(history, np.ones(len(history.times), bool), columns, None, 0, torch.device("cpu")).model
    training_episodes = list(sample_episodes(model, "", 0, float(dropped_fraction), rng))
    test_episodes = list(sample_episodes(model, "_te", TEST_ONSET_ROW, float(dropped_fraction), rng))

    print(f"{'held out':<14}{'IAS AUROC':>10}{'nearest exemplar':>18}{'known-type accuracy':>22}")
    results = []
    for fold in range(FOLD_COUNT):
        unseen_faults = FAULTS[fold::FOLD_COUNT]
        results.append(evaluate_fold(model, training_episodes, test_episodes, unseen_faults, int(seed)))
        print_row(unseen_faults, *results[-1])
    print_row("mean", *np.mean(results, axis=0))


if __name__ == "__main__":
    with use_reproducible_compute():
        main(*sys.argv[1:])
