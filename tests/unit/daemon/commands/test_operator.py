import pytest

from offnominal.daemon.commands.operator import parse_duration
from offnominal.models.errors import InvalidInputError


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("45s", 45), ("90m", 5400), ("1.5 H", 5400), ("2d", 172_800)])
def test_duration_is_converted_to_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1h", "1w", "100000d"])
def test_invalid_duration_is_rejected(text):
    with pytest.raises(InvalidInputError, match="--for"):
        parse_duration(text)
