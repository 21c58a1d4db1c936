"""Records that confluent-kafka serialized, from the registry's HTTP responses to parsed frames."""

import asyncio
import ssl
import time
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import orjson
import pytest
import trustme
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField
from google.protobuf.wrappers_pb2 import DoubleValue

from offnominal.agents.engines.field_parser import TimeOptions
from offnominal.agents.engines.frames import Columns
from offnominal.agents.engines.parsing import FrameParser
from offnominal.agents.engines.routing import EngineTypeRouter
from offnominal.agents.entities import restore_original_records
from offnominal.agents.events import RecordBatch, TranscodeRequest
from offnominal.agents.handler import HandlerOutput
from offnominal.daemon import schema_resolver
from offnominal.daemon.metrics import Metrics
from offnominal.daemon.schema_registry import SchemaRegistryClient
from offnominal.daemon.schema_resolver import SchemaResolver
from offnominal.daemon.settings import Settings
from tests.support.factories import Record
from tests.support.handlers import RecordingHandler
from tests.support.schema_registry import build_record_schema, create_avro_serializer, run_registry, serialize_data

NOW = 1_800_000_000
COLUMNS = Columns("t", "unit", [], ["x"])
FRAME = {"t": NOW, "unit": "e7", "x": 1.5}
FRAME_TYPES = {"t": "long", "unit": "string", "x": "double"}
FRAME_SCHEMA = build_record_schema(FRAME_TYPES)


class ParsingHandler(RecordingHandler):
    def __init__(self, columns=COLUMNS, **time_options):
        self._parser = FrameParser(columns, TimeOptions(**time_options))
        self.rows = []

    def handle(self, records):
        frames, _, dead_letters, *_ = self._parser.parse(records)
        self.rows += zip(frames.assets, frames.times.tolist(), *frames.values.T.tolist(), strict=True)
        return HandlerOutput(dead_letters=dead_letters)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(schema_resolver, "RETRY_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(schema_resolver, "MAX_WAIT_SECONDS", 30)
    with run_registry() as registry:
        yield registry


@pytest.fixture
def avro_value(registry):
    return serialize_data(create_avro_serializer(registry, FRAME_SCHEMA), FRAME)


def create_resolver(registry, **settings):
    return SchemaResolver(SchemaRegistryClient(Settings(**registry.settings | settings)), Metrics(list))


def resolve_records(resolver, records):
    return asyncio.run(resolver.resolve_records(records))


def handle_records(registry, records, handler):
    """Return the dead letters of `records`, none of which may be delayed."""
    ready_records, transcoders = resolve_records(create_resolver(registry), records)
    assert ready_records == records
    plain_records, dead_letters = TranscodeRequest(handler, records, transcoders).process()
    dead_letters += RecordBatch(handler, plain_records, requires_key=False).process().dead_letters
    return restore_original_records(dead_letters, records, partition=0)


def parse_record(registry, record, columns=COLUMNS, **time_options):
    handler = ParsingHandler(columns, **time_options)
    assert handle_records(registry, [record], handler) == []
    return handler.rows


def reject_record(registry, record):
    """Return the dead letter of `record`, which must not disturb the plain record after it."""
    handler = ParsingHandler()
    (dead_letter,) = handle_records(registry, [record, Record(orjson.dumps(FRAME), 1)], handler)
    assert handler.rows == [("e7", NOW, 1.5)]
    assert dead_letter.record is record
    return dead_letter


def frame_payload(registry, schema, payload):
    entry = registry.register_schema("frames-value", {"schema": schema})
    return b"\0" + entry["id"].to_bytes(4) + payload


def test_formats_and_schema_versions_may_share_a_topic(registry, avro_value):
    later_schema = build_record_schema({"note": "string", "x": "float", "unit": "string", "t": "double"})
    values = [
        avro_value,
        serialize_data(JSONSerializer('{"type": "object", "title": "Frame"}', registry.create_client()), FRAME),
        orjson.dumps(FRAME),
        serialize_data(create_avro_serializer(registry, later_schema), FRAME | {"note": "new"}),
    ]
    handler = ParsingHandler()
    assert handle_records(registry, [Record(value, offset) for offset, value in enumerate(values)], handler) == []
    assert handler.rows == [("e7", NOW, 1.5)] * 4


@pytest.mark.parametrize(
    ("name", "avro_type", "value", "expected_row"),
    [
        ("t", {"type": "long", "logicalType": "timestamp-millis"}, NOW * 1000 + 250, ("e7", NOW + 0.25, 1.5)),
        (
            "t",
            {"type": "long", "logicalType": "timestamp-micros"},
            datetime(1970, 1, 2, tzinfo=UTC),
            ("e7", 86400, 1.5),
        ),
        ("t", {"type": "long", "logicalType": "local-timestamp-millis"}, (NOW + 3600) * 1000, ("e7", NOW, 1.5)),
        ("unit", "int", 7, ("7", NOW, 1.5)),
        ("unit", {"type": "enum", "name": "Unit", "symbols": ["e6", "e7"]}, "e7", ("e7", NOW, 1.5)),
        (
            "x",
            {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
            Decimal("801.53"),
            ("e7", NOW, 801.53),
        ),
        ("x", ["null", "double"], None, ("e7", NOW, np.nan)),
        ("x", ["double", "string"], "Bad Input", ("e7", NOW, np.nan)),
        ("x", "double", np.nan, ("e7", NOW, np.nan)),
        ("x", "boolean", True, ("e7", NOW, 1)),
        ("unused", "bytes", b"\xff", ("e7", NOW, 1.5)),
    ],
)
def test_avro_type_is_converted(registry, name, avro_type, value, expected_row):
    serializer = create_avro_serializer(registry, build_record_schema(FRAME_TYPES | {name: avro_type}))
    record = Record(serialize_data(serializer, FRAME | {name: value}))
    np.testing.assert_equal(parse_record(registry, record, timezone="Europe/Berlin"), [expected_row])


def test_avro_array_is_many_frames(registry):
    serializer = create_avro_serializer(registry, {"type": "array", "items": FRAME_SCHEMA})
    assert parse_record(registry, Record(serialize_data(serializer, [FRAME] * 3))) == [("e7", NOW, 1.5)] * 3


def test_referenced_record_is_read_by_dotted_names(registry):
    registry.register_schema(
        "oil/system", {"schema": orjson.dumps(build_record_schema({"P": "double"}, "Oil")).decode()}
    )
    schema = build_record_schema({"t": "long", "unit": "string", "oil": "Oil"})
    serializer = create_avro_serializer(registry, schema, [SchemaReference("Oil", "oil/system", 1)])
    record = Record(serialize_data(serializer, {"t": NOW, "unit": "e7", "oil": {"P": 1.5}}))
    assert parse_record(registry, record, Columns("t", "unit", [], ["oil.p"])) == [("e7", NOW, 1.5)]


@pytest.mark.parametrize(
    ("schema", "payload_prefix", "payload_suffix"),
    [(["null", "Frame"], b"\x02", b""), ({"type": "array", "items": "Frame"}, b"\x02", b"\0"), ("Frame", b"", b"")],
    ids=["union", "array", "name"],
)
def test_schema_may_be_only_a_wrapper_of_its_reference(registry, avro_value, schema, payload_prefix, payload_suffix):
    references = [{"name": "Frame", "subject": "frames-value", "version": 1}]
    entry = registry.register_schema("events", {"schema": orjson.dumps(schema).decode(), "references": references})
    value = b"\0" + entry["id"].to_bytes(4) + payload_prefix + avro_value[5:] + payload_suffix
    assert parse_record(registry, Record(value)) == [("e7", NOW, 1.5)]


def test_default_of_the_wrong_type_does_not_make_a_schema_unusable(registry, avro_value):
    schema = FRAME_SCHEMA | {"fields": [field | {"default": None} for field in FRAME_SCHEMA["fields"]]}
    value = frame_payload(registry, orjson.dumps(schema).decode(), avro_value[5:])
    assert parse_record(registry, Record(value)) == [("e7", NOW, 1.5)]


def test_schema_id_may_be_in_a_header(registry):
    serializer = create_avro_serializer(registry, FRAME_SCHEMA, **{"schema.id.serializer": header_schema_id_serializer})
    headers = []
    value = serialize_data(serializer, FRAME | {"t": 0}, headers=headers)  # its first byte looks like a prefix
    assert parse_record(registry, Record(value, headers=headers)) == [("e7", 0, 1.5)]


@pytest.mark.parametrize(
    ("schema", "key"), [("string", "77"), ("long", 77), (build_record_schema({"id": "string"}), {"id": "77"})]
)
def test_avro_key_names_the_asset_and_its_engine_type(registry, schema, key):
    key_bytes = serialize_data(create_avro_serializer(registry, schema), key, MessageField.KEY)
    handlers = {"default": ParsingHandler(), "large": ParsingHandler()}
    router = EngineTypeRouter(handlers, {"large": ["7*"]})
    assert handle_records(registry, [Record(orjson.dumps({"t": NOW, "x": 1.5}), key=key_bytes)], router) == []
    assert handlers["large"].rows == [("77", NOW, 1.5)]


def test_binary_integer_key_is_not_taken_for_the_wire_format(registry, avro_value):
    assert parse_record(registry, Record(avro_value, key=(77).to_bytes(8))) == [("e7", NOW, 1.5)]


def test_protobuf_is_refused_by_name(registry):
    serializer = ProtobufSerializer(DoubleValue, registry.create_client())
    dead_letter = reject_record(registry, Record(serialize_data(serializer, DoubleValue(value=1.5))))
    assert dead_letter.reason == "bad_schema"
    assert "Protobuf" in dead_letter.detail


@pytest.mark.parametrize(
    ("schema", "expected_detail"),
    [
        ("{", "cannot be used"),
        (build_record_schema({"x": "Undefined"}), "Undefined"),
        (build_record_schema({"next": ["null", "Frame"]}), "recursive"),
        (build_record_schema({"next": {"type": "map", "values": "Frame"}}) | {"namespace": "a.b"}, "recursive"),
        ({"type": "array", "items": {"type": "null"}}, "no data"),
        ({"type": "array", "items": build_record_schema({"x": "null"})}, "no data"),
        ({"type": "array", "items": {"type": "fixed", "name": "Empty", "size": 0}}, "size"),
    ],
)
def test_unusable_schema_is_a_dead_letter_with_the_reason(registry, schema, expected_detail):
    text = schema if isinstance(schema, str) else orjson.dumps(schema).decode()
    dead_letter = reject_record(registry, Record(frame_payload(registry, text, b"\0")))
    assert dead_letter.reason == "bad_schema"
    assert expected_detail in dead_letter.detail


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda value: value[:-1], "bad_avro"),
        (lambda value: value + b"\0", "bad_avro"),
        (lambda value: value[:5] + b"\xfe" * 9 + b"\x01" * 9, "bad_avro"),
        (lambda value: value + bytes(4 << 20), "limit"),
        (lambda value: value[:4] + b"\x63" + value[5:], "bad_schema"),
    ],
    ids=["truncated", "too long", "invalid", "too large", "unknown schema"],
)
def test_damaged_avro_is_a_dead_letter(registry, avro_value, edit, reason):
    assert reject_record(registry, Record(edit(avro_value))).reason == reason


def test_invalid_frame_is_dead_lettered_with_its_original_bytes(registry):
    value = serialize_data(create_avro_serializer(registry, FRAME_SCHEMA), FRAME | {"t": -1})
    assert reject_record(registry, Record(value)).reason == "bad_time"


def test_wire_format_without_a_registry_names_the_setting(avro_value):
    records = [Record(avro_value), Record(orjson.dumps({"t": NOW, "x": 1.5}), key=avro_value)]
    dead_letters = FrameParser(COLUMNS).parse(records).dead_letters
    assert [(letter.reason, "schema_registry_url" in letter.detail) for letter in dead_letters] == [
        ("bad_schema", True)
    ] * 2


@pytest.mark.parametrize(
    "response",
    [
        (500, {"error_code": 50001}),
        (429, b""),
        (403, {"error_code": 40301}),
        (404, b"<html>no such page</html>"),
        (404, {"error_code": 404}),
        (302, b""),
        (200, b"<html>sign in</html>"),
    ],
)
def test_failed_request_delays_a_record_and_those_after_it(registry, avro_value, response):
    records = [Record(orjson.dumps(FRAME)), Record(avro_value, 1), Record(orjson.dumps(FRAME), 2)]
    resolver = create_resolver(registry)
    registry.forced_response = response
    assert resolve_records(resolver, records).records == records[:1]
    registry.forced_response = None
    assert resolve_records(resolver, records).records == records


def test_wrong_password_delays_records_and_is_not_logged(registry, avro_value, caplog):
    resolver = create_resolver(registry, schema_registry_password="wrong-secret")
    assert resolve_records(resolver, [Record(avro_value)]).records == []
    assert "HTTP 401" in caplog.text
    assert "wrong-secret" not in caplog.text


def test_slow_request_continues_between_batches(registry, avro_value, monkeypatch):
    monkeypatch.setattr(schema_resolver, "MAX_WAIT_SECONDS", 0.01)
    registry.delay_seconds = 0.2
    registry.request_count = 0

    async def count_attempts():
        resolver = create_resolver(registry)
        deadline = time.monotonic() + 30
        attempt_count = 1
        while not (await resolver.resolve_records([Record(avro_value)])).records and time.monotonic() < deadline:
            attempt_count += 1
        return attempt_count

    assert asyncio.run(count_attempts()) > 1
    assert registry.request_count == 1


def test_cached_schema_needs_no_registry(registry, avro_value):
    resolver = create_resolver(registry)
    resolve_records(resolver, [Record(avro_value)])
    registry.forced_response = (503, b"")
    assert resolve_records(resolver, [Record(avro_value)]).records


def test_missing_schema_is_used_once_it_is_registered(registry):
    resolver = create_resolver(registry)
    records = [Record(b"\0\0\0\0\1" + orjson.dumps(FRAME))]

    def list_reasons():
        transcoders = resolve_records(resolver, records).transcoders
        _, dead_letters = TranscodeRequest(ParsingHandler(), records, transcoders).process()
        return [letter.reason for letter in dead_letters]

    assert list_reasons() == ["bad_schema"]
    registry.register_schema("frames-value", {"schema": "{}", "schemaType": "JSON"})
    assert list_reasons() == []


@pytest.mark.usefixtures("registry")
def test_https_registry_must_have_a_trusted_certificate(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with run_registry(context) as registry:
        records = [Record(frame_payload(registry, '"long"', b"\0"))]
        assert resolve_records(create_resolver(registry), records).records == []
        trusting_resolver = create_resolver(registry, schema_registry_ca_file=tmp_path / "ca.pem")
        assert resolve_records(trusting_resolver, records).records == records
