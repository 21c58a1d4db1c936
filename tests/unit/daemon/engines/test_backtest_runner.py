import pytest

from offnominal.daemon.engines.backtest_runner import backtest_to_directory
from offnominal.daemon.tables import Table
from offnominal.models.errors import InvalidInputError


@pytest.mark.parametrize("name", ["frames.csv", "alerts.jsonl", "episodes.jsonl", "fault-types.jsonl"])
def test_input_is_never_overwritten(model, tmp_path, name):
    with pytest.raises(InvalidInputError, match=f"would overwrite the input .*{name}"):
        backtest_to_directory(model, [Table(tmp_path / name)], tmp_path)


def test_failure_leaves_no_spool_directory(model, tmp_path):
    with pytest.raises(FileNotFoundError):
        backtest_to_directory(model, [Table(tmp_path / "absent.csv")], tmp_path / "results")
    assert not list((tmp_path / "results").iterdir())
