import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import orjson
import pytest
from hypothesis import settings

from offnominal.agents.json_codec import encode_json
from offnominal.daemon.cli import main
from offnominal.daemon.demo import engines
from offnominal.daemon.engines.backtest import backtest_frames
from offnominal.daemon.engines.model_file import save_model
from offnominal.daemon.kafka.embedded_broker import find_free_port, run_broker
from offnominal.models.compute import limit_to_one_thread
from tests.support.daemon_process import select_monitor_alerts
from tests.support.factories import build_key_value_pairs, train_on_toy_fleet
from tests.support.kafka import delete_all_topics

limit_to_one_thread()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.register_profile("long", deadline=None, max_examples=5000, database=None)
settings.load_profile("seeded")


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class FleetScenario(NamedTuple):
    records: list[tuple[bytes, bytes]]
    expected_alerts: list[dict]


@pytest.fixture(scope="session")
def kafka_broker(tmp_path_factory):
    with run_broker(tmp_path_factory.mktemp("kafka"), find_free_port()) as broker:
        yield broker


@pytest.fixture
def bootstrap_servers(kafka_broker):
    """The address of a real broker that has none of the product's topics."""
    delete_all_topics(kafka_broker.address)
    return kafka_broker.address


@pytest.fixture(scope="session")
def reference_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the reference data and simulators in ../shared")
    return directory


@pytest.fixture(scope="session")
def release_files():
    """The members of the archive that fixtures/write_release_0_3_0.py wrote, by name."""
    with zipfile.ZipFile(Path(__file__).with_name("fixtures") / "release-0.3.0.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="session")
def model():
    return train_on_toy_fleet(range(5), seed=0)


@pytest.fixture(scope="session")
def retrained_model():
    """A model with the columns of `model`, trained on other flights of fewer engines."""
    return train_on_toy_fleet(range(1, 5), seed=9)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    save_model(model, path)
    return path


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs `offnominal` with its arguments in this process, and returns a `CliResult`."""

    def run_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["offnominal", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CliResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_arguments


@pytest.fixture(scope="session")
def fleet_scenario(model):
    """The records of a fleet whose episodes overlap throughout, and the monitor's alerts in a backtest of them."""
    assets = [f"engine-{index}" for index in range(12)]
    faults = {
        asset: engines.Fault("turbine erosion", 610 + 40 * index, 850 + 40 * index)
        for index, asset in enumerate(assets)
    }
    frames = engines.simulate_fleet(assets, 1_800_000_000, 1800, 4, faults)
    alerts = orjson.loads(encode_json(backtest_frames(model, frames).alerts))
    expected_alerts = select_monitor_alerts(alerts)
    assert len(expected_alerts) == 36
    return FleetScenario(build_key_value_pairs(frames), expected_alerts)
