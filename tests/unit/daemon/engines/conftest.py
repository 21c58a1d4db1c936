import pytest

from offnominal.daemon.demo.engines import Fault, simulate_fleet


@pytest.fixture(scope="package")
def faulty_frames():
    """300 s of two engines. The first has a fault from 100 s on."""
    faults = {"known-0": Fault("turbine erosion", 100, 300)}
    return simulate_fleet(["known-0", "known-1"], 1_800_000_000, 300, 2, faults)
