"""Tables 5 and 6 of the KIL-AdaVAE paper, on a rebuild of its case: on raw signals as published, and on residuals.

The networks are the paper's, trained for fewer steps, because more steps make the one-class network worse. The paper
does not say how it extracts clusters, so scikit-learn's default (xi) is used. HELM is not a VAE, and is omitted.

python -m benchmarks.paper_tables [SEED_COUNT]
"""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import cluster_optics_xi
from sklearn.metrics import adjusted_mutual_info_score, homogeneity_completeness_v_measure
from torch import nn

import offnominal
from benchmarks import reference
from offnominal.agents.engines.monitor import FleetMonitor
from offnominal.daemon.tables import open_table, read_frames
from offnominal.models.compute import fork_seeded_rng, use_reproducible_compute
from offnominal.models.engines.config import ThresholdConfig
from offnominal.models.engines.time_scales import TimeScale
from offnominal.models.engines.whitening import whiten_residuals
from offnominal.models.kil_adavae import KilAdaVae, VaeConfig
from offnominal.models.optics import Optics
from offnominal.models.optimizer import train_with_adam


class Variant(NamedTuple):
    uses_unlabelled: bool
    vae_options: dict | None
    """None trains the encoder through the one-class loss alone."""


VARIANTS = {
    "SL-FF": Variant(False, None),
    "SLE-AE": Variant(False, {"gamma": 0, "adaptive": False, "beta": 0}),
    "SLE-VAE": Variant(False, {"gamma": 0, "adaptive": False}),
    "SLE-beta-VAE": Variant(False, {"gamma": 0, "adaptive": False, "beta": 5}),
    "SLE-AdaVAE": Variant(False, {"gamma": 0, "beta": 5}),
    "SSL-M1-VAE": Variant(True, {"gamma": 0, "adaptive": False}),
    "SSL-M1-AdaVAE": Variant(True, {"gamma": 0}),
    "KIL-VAE": Variant(True, {"adaptive": False}),
    "KIL-AdaVAE": Variant(True, {}),
}
TRAINING_STEPS = 1500
VALIDATION_FRACTION = 0.06
MIN_SAMPLES = 20
MIN_CLUSTER_SIZE = 100

CONDITIONS = ["alt", "MN", "PLA"]
SIGNALS = reference.load_module("score").PAPER_SIGNALS.split(",")
TABLE = pd.read_csv(reference.DIRECTORY / "data/agtf30/paper_case.csv.gz").query("split != 'H'")
IS_LABELLED = (TABLE.split == "L").to_numpy(copy=True)
IS_UNLABELLED = (TABLE.split == "U").to_numpy(copy=True)
IS_TRAINING = IS_LABELLED | IS_UNLABELLED
IS_EVALUATED = ~IS_LABELLED
TRUE_FAULTS = TABLE.fault_id.to_numpy()[IS_EVALUATED]


def cluster_points(points):
    optics = Optics(points.shape[1], MIN_SAMPLES)
    optics.insert_points(np.asarray(points, float))
    ordering = optics.compute_ordering()._asdict()
    with np.errstate(divide="ignore", invalid="ignore"):
        labels, _ = cluster_optics_xi(**ordering, min_samples=MIN_SAMPLES, min_cluster_size=MIN_CLUSTER_SIZE)
    return labels


def compute_threshold(healthy_distances):
    config = ThresholdConfig()
    return config.margin * np.percentile(healthy_distances, config.percentile)


def compute_metrics(is_flagged, labels):
    """Return the numeric columns of the printed table."""
    is_faulty = TRUE_FAULTS > 0
    homogeneity, completeness, _ = homogeneity_completeness_v_measure(TRUE_FAULTS, labels)
    return [
        100 * np.mean(is_flagged == is_faulty),
        100 * is_flagged[is_faulty].mean(),
        100 * is_flagged[~is_faulty].mean(),
        len(set(labels) - {-1}),
        adjusted_mutual_info_score(TRUE_FAULTS, labels),
        homogeneity,
        completeness,
    ]


def evaluate_distance(inputs):
    healthy = inputs[IS_LABELLED]
    distances = np.linalg.norm((inputs - healthy.mean(0)) / healthy.std(0), axis=1)
    is_flagged = distances[IS_EVALUATED] > compute_threshold(distances[IS_LABELLED])
    return compute_metrics(is_flagged, cluster_points(inputs[IS_EVALUATED]))


def evaluate_variant(inputs, variant, seed):
    rows = torch.tensor(inputs).float()
    permutation = torch.randperm(IS_LABELLED.sum(), generator=torch.Generator().manual_seed(seed))
    validation, healthy = rows[IS_LABELLED][permutation].tensor_split([int(VALIDATION_FRACTION * len(permutation))])

    def compute_distances(batch):
        latent_mean, _ = vae.encode(batch)
        return (1 - head(latent_mean))[:, 0].abs()

    def compute_loss():
        return compute_distances(healthy[torch.randint(len(healthy), (16,))]).square().mean()

    with fork_seeded_rng(seed):
        vae = KilAdaVae(rows.shape[1], VaeConfig(steps=TRAINING_STEPS, **variant.vae_options or {}))
        head = nn.Sequential(nn.Linear(8, 20), nn.Tanh(), nn.Linear(20, 100), nn.Tanh(), nn.Linear(100, 1))
        if variant.vae_options is not None:
            vae.fit(torch.cat([healthy, rows[IS_UNLABELLED & variant.uses_unlabelled]]), healthy, seed)
            vae.requires_grad_(False)
        train_with_adam(nn.ModuleList([head, vae]), compute_loss, TRAINING_STEPS, 0.001, lambda: None)

    with torch.no_grad():
        threshold = compute_threshold(compute_distances(validation).numpy())
        is_flagged = compute_distances(rows[IS_EVALUATED]).numpy() > threshold
        latent_means, _ = vae.encode(rows[IS_EVALUATED])
    return compute_metrics(is_flagged, cluster_points(latent_means.numpy()))


def scale_raw_signals():
    """Return the conditions and signals, scaled so that the training rows span -1 to 1."""
    values = TABLE[CONDITIONS + SIGNALS].to_numpy()
    return 2 * (values - values[IS_TRAINING].min(0)) / np.ptp(values[IS_TRAINING], axis=0) - 1


def compute_residuals(model):
    """Return each row's whitened residual, as the product's network receives it."""
    residuals = np.zeros((len(TABLE), len(SIGNALS)), np.float32)
    for is_selected in (IS_LABELLED, IS_EVALUATED):
        scored = FleetMonitor(model).watch(read_frames([open_table(TABLE[is_selected])], model.columns)).scored
        residuals[is_selected] = whiten_residuals(scored.residuals, model.detector.whitening)[:, TimeScale.FRAME]
    return model.detector.scorer.compress_norms(torch.from_numpy(residuals)).numpy()


def main(seed_count=3):
    history = TABLE.assign(healthy=IS_LABELLED)[IS_TRAINING]
    roles = {"time": "t", "conditions": CONDITIONS, "signals": SIGNALS, "healthy": "healthy"}
    results = defaultdict(list)
    for seed in range(seed_count):
        model = offnominal.train_model(history, **roles, seed=seed, device="cpu").model
        for input_name, inputs in {"raw": scale_raw_signals(), "residuals": compute_residuals(model)}.items():
            results[input_name, "no network"].append(evaluate_distance(inputs))
            for name, variant in VARIANTS.items():
                results[input_name, name].append(evaluate_variant(inputs, variant, seed))
        scores = offnominal.run_backtest(model, TABLE[IS_EVALUATED]).scores
        product_metrics = compute_metrics(scores["score"].to_numpy() >= 1, scores["segment"].to_numpy())
        results["residuals", "offnominal"].append(product_metrics)

    print("| input | method | accuracy, % | faulty flagged, % | healthy flagged, % | clusters | AMI | h | c |")
    row_format = "| {} | {} | {:.1f} ± {accuracy_std:.1f} | {:.1f} | {:.1f} | {:.1f} | {:.2f} | {:.2f} | {:.2f} |"
    for names, runs in results.items():
        print(row_format.format(*names, *np.mean(runs, axis=0), accuracy_std=np.std(runs, axis=0)[0]))


if __name__ == "__main__":
    with use_reproducible_compute():
        main(*map(int, sys.argv[1:]))
