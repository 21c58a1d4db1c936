"""Validation of the records of the fault-types, scores and traces topics."""

import pytest

from offnominal.agents.operations.output_messages import parse_fault_type, parse_score, parse_trace
from offnominal.models.errors import InvalidRecordError
from tests.support.alerts import encode_fault_type, encode_score, encode_trace

DEEPLY_NESTED = b'{"unknown": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"


@pytest.mark.parametrize(
    ("parse", "encode"),
    [(parse_fault_type, encode_fault_type), (parse_score, encode_score), (parse_trace, encode_trace)],
)
def test_unknown_fields_are_ignored(parse, encode):
    assert parse(encode(added_later=1)) == parse(encode())


@pytest.mark.parametrize("parse", [parse_fault_type, parse_score, parse_trace])
@pytest.mark.parametrize(
    "value",
    [None, b"{", b"null", b"[]", b"{}", b'{"id": "\xff", "asset": "\xff"}', pytest.param(DEEPLY_NESTED, id="nested")],
)
def test_value_that_is_no_message_is_rejected(parse, value):
    with pytest.raises(InvalidRecordError, match="not a "):
        parse(value)


@pytest.mark.parametrize(
    ("parse", "encode", "field", "value"),
    [
        (parse_fault_type, encode_fault_type, "episodes", "3"),
        (parse_fault_type, encode_fault_type, "episodes", 2**63),
        (parse_fault_type, encode_fault_type, "latest_episodes", None),
        (parse_score, encode_score, "level", None),
        (parse_score, encode_score, "observed", {"egt_k": "hot"}),
        (parse_trace, encode_trace, "tof_us", []),
        (parse_trace, encode_trace, "nominal_tof_us", [10.0]),
    ],
)
def test_error_names_the_invalid_field(parse, encode, field, value):
    with pytest.raises(InvalidRecordError, match=field):
        parse(encode(**{field: value}))
