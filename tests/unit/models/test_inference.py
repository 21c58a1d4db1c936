import numpy as np
import torch

from offnominal.models.inference import apply_in_tiles


def test_result_does_not_depend_on_the_batch():
    network = torch.nn.Linear(30, 20)
    rows = np.random.default_rng(0).normal(size=(300, 30)).astype(np.float32)
    device = torch.device("cpu")
    outputs = [apply_in_tiles(network, batch, device) for batch in np.split(rows, [1, 8])]
    np.testing.assert_array_equal(np.concatenate(outputs), apply_in_tiles(network, rows, device))
