import numpy as np
import pytest
import torch

from offnominal.agents.engines.frames import Columns, Frames
from offnominal.daemon.engines.training import train_model
from offnominal.models.errors import InvalidInputError

ROW_COUNT = 300
ROWS = np.arange(ROW_COUNT, dtype=float)
NOISE = np.random.default_rng(0).normal(size=ROW_COUNT)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"is_healthy": ROWS < 199}, "needs 200 healthy rows, and there are 199"),
        ({"times": 0 * ROWS}, "299 of 300 rows repeat the time"),
        ({"condition": np.where(ROWS < 150, NOISE, np.nan)}, "with every condition, and there are 150"),
        ({"signal": np.ones(ROW_COUNT)}, "0 signals vary"),
        ({"signal": ROWS % 16}, "0 signals vary"),
    ],
)
def test_unusable_history_is_rejected_before_fitting(overrides, message):
    history = {"is_healthy": ROWS >= 0, "times": ROWS, "condition": NOISE[::-1], "signal": NOISE} | overrides
    frames = Frames(["a"] * ROW_COUNT, history["times"], np.column_stack([history["condition"], history["signal"]]))
    with pytest.raises(InvalidInputError, match=message):
        train_model(frames, history["is_healthy"], Columns("t", None, ["c"], ["x"]), None, 0, torch.device("cpu"))
