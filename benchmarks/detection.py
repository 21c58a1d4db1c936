"""Detection figures with the KIL-AdaVAE score, and with the norm of the whitened residual in its place.

python -m benchmarks.detection case fleet:1 fleet:2 fleet:3 fleet:101:340 skab cmapss tep
"""

import io
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks import reference
from offnominal.agents.engines import model
from offnominal.daemon.cli import app
from offnominal.models.engines import calibration
from offnominal.models.engines.scorer import OneClassScorer


class MahalanobisScorer(OneClassScorer):
    """The ablation without a network. Threshold calibration and episode logic are unchanged."""

    def forward(self, whitened):
        return torch.linalg.vector_norm(whitened, dim=-1)

    def fit(self, *arguments):
        """There is nothing to train."""


def run_command(*arguments):
    """Run `offnominal` with `arguments` in this process, and discard its output."""
    with redirect_stdout(io.StringIO()):
        app(list(map(str, arguments)), standalone_mode=False)


@contextmanager
def use_scorer(scorer_class):
    with patch.object(calibration, "OneClassScorer", scorer_class), patch.object(model, "OneClassScorer", scorer_class):
        yield


def compute_figures(case, scorer_class):
    """Return the figures by name. `case` is a task and its arguments, such as fleet:SEED:HEALTHY_ENGINES."""
    score = reference.load_module("score")
    task, *arguments = case.split(":")
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(score, "offnominal", run_command),
        use_scorer(scorer_class),
    ):
        figures = getattr(score, task)(Path(directory), *map(int, arguments))
        return {figure.name: figure.value for figure in figures}


def print_comparison(case, compute_case_figures):
    """Print the result of `compute_case_figures(case, scorer_class)` for both scorers."""
    network_figures = compute_case_figures(case, OneClassScorer)
    ablation_figures = compute_case_figures(case, MahalanobisScorer)
    print(f"{case:<72}{'KIL-AdaVAE':>12}{'residual only':>15}")
    for name, value in network_figures.items():
        # Fault types need the trained encoder, which the ablation lacks.
        is_comparable = name in ablation_figures and not name.startswith("types")
        ablation_cell = f"{ablation_figures[name]:.4g}" if is_comparable else ""
        print(f"  {name:<70}{value:>12.4g}{ablation_cell:>15}", flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["case", "fleet:1"]:
        print_comparison(case, compute_figures)
