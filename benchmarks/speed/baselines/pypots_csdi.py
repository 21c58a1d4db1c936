"""Prints the points that PyPOTS's CSDI samples in a CPU second. Untrained weights take as long as trained ones."""

import time

import numpy as np
import torch
from pypots.imputation import CSDI

SERIES_LENGTH = 100  # Its attention costs more for longer series.
REFERENCE_SIZES = {"n_layers": 4, "n_heads": 8, "n_channels": 64, "n_diffusion_steps": 50}
EMBEDDING_SIZES = {"d_time_embedding": 128, "d_feature_embedding": 16, "d_diffusion_embedding": 128}

torch.set_num_threads(1)
model = CSDI(SERIES_LENGTH, 1, **REFERENCE_SIZES, **EMBEDDING_SIZES, device="cpu", verbose=False)
series = np.ones((12, SERIES_LENGTH, 1))
series[:, 40:50] = np.nan
start = time.process_time()
model.predict({"X": series}, n_sampling_times=5)
print(series.size / (time.process_time() - start))
