"""Real airliner flights (NASA DASHlink) on several splits: the detector, and beside it the residual-only baseline.

python -m benchmarks.flights [TRAIN:TEST[:PART[:ENGINES]]]...

TRAIN and TEST are ranges of flights. PART is healthy, cruise, event or permanent. ENGINES are the digits of the
engines to train on; the others are then tested as new assets.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from benchmarks import detection, reference

SPLITS = ["1-16:17-30", "1-10:11-20", "5-24:25-30", "15-30:1-14:healthy", "1-30:1-30:healthy:12"]


def compute_figures(split, scorer_class):
    flights = reference.load_module("score_flights")
    train_range, test_range, part, engines = [*split.split(":"), "", ""][:4]
    recordings = pd.read_parquet(flights.DATA / "dashlink/tail_666.parquet")
    is_known = recordings.engine.str[-1].isin(list(engines))
    history = flights.select_flights(recordings[is_known] if engines else recordings, train_range)
    table = flights.select_flights(recordings[~is_known], test_range)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(flights, "offnominal", detection.run_command),
        detection.use_scorer(scorer_class),
    ):
        detect = flights.train_detector(Path(directory), history)
        return {figure.name: figure.value for figure in flights.score_flights(detect, table, part)}


if __name__ == "__main__":
    for split in sys.argv[1:] or SPLITS:
        detection.print_comparison(split, compute_figures)
