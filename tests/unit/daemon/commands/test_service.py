import math

import pytest

from offnominal.daemon.commands.service import parse_speed
from offnominal.models.errors import InvalidInputError


@pytest.mark.parametrize(("text", "expected"), [("0.5", 0.5), ("max", math.inf)])
def test_speed_is_a_positive_number_or_max(text, expected):
    assert parse_speed(text) == expected


@pytest.mark.parametrize("text", ["0", "-1", "nan", "fast"])
def test_invalid_speed_is_rejected(text):
    with pytest.raises(InvalidInputError, match="--speed"):
        parse_speed(text)


@pytest.mark.parametrize("arguments", [["scan.npy"], ["flights.csv", "--speed", "10"]])
def test_arrow_format_is_refused_for_a_scan_or_a_paced_replay(run_cli, arguments):
    result = run_cli("send", *arguments, "--format", "arrow")
    assert result.exit_code == 1
    assert "--format arrow" in result.stderr
