"""Score a table with PyOD's autoencoder or river's half-space trees, and print its row count.

file_scorer.py autoencoder|half-space-trees MODEL TABLE [COLUMN]...

With columns, it fits MODEL to them. Without, it writes a score for each row to scores.csv.
"""

import pickle
import sys
from pathlib import Path

import polars as pl


def fit_detector(baseline, rows):
    if baseline == "autoencoder":
        from pyod.models.auto_encoder import AutoEncoder

        return AutoEncoder(epoch_num=1, verbose=0).fit(rows.to_numpy())  # Epochs do not affect the scoring time.
    from river.anomaly import HalfSpaceTrees

    trees = HalfSpaceTrees(limits={column.name: (column.min(), column.max()) for column in rows}, seed=0)
    for row in rows[:1000].iter_rows(named=True):
        trees.learn_one(row)
    return trees


def score_rows(baseline, detector, rows):
    if baseline == "autoencoder":
        return detector.decision_function(rows.to_numpy(), batch_size=4096)
    scores = []
    for row in rows.iter_rows(named=True):
        scores.append(detector.score_one(row))
        detector.learn_one(row)
    return scores


def main(baseline, model_path, table_path, *columns):
    table = pl.read_csv(table_path)
    if columns:
        Path(model_path).write_bytes(pickle.dumps((columns, fit_detector(baseline, table.select(columns)))))
    else:
        columns, detector = pickle.loads(Path(model_path).read_bytes())
        scores = pl.Series(score_rows(baseline, detector, table.select(columns)))
        table.select("engine", "time", score=scores).write_csv("scores.csv")
    print(len(table))


if __name__ == "__main__":
    main(*sys.argv[1:])
