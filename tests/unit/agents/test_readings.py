"""Values of live frames that are not plain numbers."""

import math

import pytest

from offnominal.agents.readings import UNSEEN_CODE, ReadingParser, decode_category, encode_category
from offnominal.models.errors import InvalidRecordError


@pytest.mark.parametrize(
    "value", ["80l.5", ">1000", "801.5 K", "1.2.3", [1], {"value": 1}, 10**400], ids=lambda value: str(value)[:12]
)
def test_malformed_number_is_not_a_missing_reading(value):
    with pytest.raises(InvalidRecordError, match=r"'egt' is .*; expected a number"):
        ReadingParser({}).parse_value("egt", value)


@pytest.mark.parametrize("code", [0.0, 1.0, UNSEEN_CODE])
def test_decoded_category_encodes_to_its_code(code):
    assert encode_category(decode_category(code, ["1", "up"]), ["1", "up"]) == code


def test_missing_category_decodes_to_null():
    assert decode_category(math.nan, ["up"]) is None
