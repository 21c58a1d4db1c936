import numpy as np
import pytest


@pytest.fixture
def random():
    """A seeded NumPy generator."""
    return np.random.default_rng(0)
