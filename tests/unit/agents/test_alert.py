"""Parsing alert messages, and merging them into the state of an episode."""

import orjson
import pytest

from offnominal.agents.alert import decode_alert, encode_alert, merge_alert, merge_alerts_by_episode, parse_alert
from offnominal.agents.json_codec import encode_json
from offnominal.agents.serialization import StoredFields
from offnominal.models.errors import DeadLetterReason, InvalidRecordError
from tests.support.alerts import build_alert


def encode_with_fields(**fields):
    return orjson.dumps(vars(build_alert()) | fields)


@pytest.mark.parametrize("source", ["monitor", "catalogue"])
@pytest.mark.parametrize("details", [{}, {"former_type": None}])
def test_parse_returns_the_published_alert(source, details):
    alert = build_alert(source=source, details=details, deviations={"egt": 3.5})
    assert parse_alert(encode_json(alert)) == alert


@pytest.mark.parametrize(("details", "expected"), [({}, "monitor"), ({"former_type": None}, "catalogue")])
def test_parse_infers_a_missing_source_from_former_type(details, expected):
    fields = vars(build_alert(details=details)).copy()
    del fields["source"]
    assert parse_alert(orjson.dumps(fields)).source == expected


def test_parse_ignores_unknown_fields():
    assert parse_alert(encode_with_fields(added_later=1)) == build_alert()


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (None, "Invalid JSON"),
        (b"\xff", "Invalid JSON"),
        (b"[]", "object"),
        (b"{}", "id: Field required"),
        (encode_with_fields(severity="fatal"), "severity"),
        (encode_with_fields(time="yesterday"), "time is 'yesterday'"),
        (encode_with_fields(time="2027-01-15T08:00:00"), "with a time zone"),
        (encode_with_fields(onset=""), "onset is ''"),
        (encode_with_fields(details={"count": "N"}).replace(b'"N"', b"9" * 30), "64-bit"),
    ],
)
def test_parse_rejects_a_malformed_record(value, expected_text):
    with pytest.raises(InvalidRecordError, match=f"not an alert: .*{expected_text}") as error_info:
        parse_alert(value)
    assert error_info.value.reason == DeadLetterReason.BAD_JSON


@pytest.mark.parametrize(("details", "expected"), [({}, 0), ({"escalation": 2}, 2), ({"escalation": "2"}, 0)])
def test_escalation_defaults_to_zero(details, expected):
    assert build_alert(details=details).escalation == expected


def test_merge_takes_the_fields_of_a_newer_message():
    current = build_alert(details={"learning": True, "escalation": 0})
    message = build_alert(state="updated", time=60, severity="critical", details={"escalation": 1})
    expected = build_alert(time=60, severity="critical", details={"learning": True, "escalation": 1})
    assert merge_alert(current, message) == expected


def test_merge_takes_only_the_type_from_a_late_message():
    current = build_alert(time=60, severity="critical", details={"escalation": 1})
    details = {"escalation": 0, "new_type": True}
    message = build_alert(state="updated", source="catalogue", fault_type="type-1", details=details)
    expected = build_alert(
        time=60, severity="critical", fault_type="type-1", details={"escalation": 1, "new_type": True}
    )
    assert merge_alert(current, message) == expected


@pytest.mark.parametrize(("source", "expected"), [("monitor", "type-1"), ("catalogue", None)])
def test_only_the_catalogue_clears_a_fault_type(source, expected):
    message = build_alert(state="updated", time=60, source=source)
    assert merge_alert(build_alert(fault_type="type-1"), message).fault_type == expected


def test_merge_does_not_reopen_a_resolved_episode():
    message = build_alert(state="updated", time=60, source="catalogue")
    assert merge_alert(build_alert(state="resolved"), message).state == "resolved"


def test_merged_state_equals_its_stored_form():
    merged = merge_alert(build_alert(), build_alert(state="updated", source="catalogue", fault_type="type-1"))
    assert decode_alert(StoredFields("alert", encode_alert(merged))) == merged


def test_interleaved_episodes_are_merged_separately():
    messages = [
        build_alert("b"),
        build_alert("a"),
        build_alert("a", "updated", source="catalogue", fault_type="type-1"),
        build_alert("b", "resolved", time=60),
    ]
    expected = [build_alert("b", "resolved", time=60), build_alert("a", fault_type="type-1")]
    assert merge_alerts_by_episode(messages) == expected
