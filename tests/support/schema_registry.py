"""A mock schema registry on loopback, and confluent-kafka's own serializers, which register their schemas in it."""

import base64
import re
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import orjson
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

USERNAME = "monitor"
PASSWORD = "pass:wörd"
AUTHORIZATION = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()


class MockRegistry(ThreadingHTTPServer):
    """Requires basic authentication. While `forced_response` is a status and a body, it answers with nothing else."""

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.forced_response = None
        self.delay_seconds = 0
        self.request_count = 0

    @property
    def settings(self):
        return {
            "schema_registry_url": self.url,
            "schema_registry_username": USERNAME,
            "schema_registry_password": PASSWORD,
        }

    def create_client(self):
        return SchemaRegistryClient({"url": self.url, "basic.auth.user.info": f"{USERNAME}:{PASSWORD}"})

    def register_schema(self, subject, fields):
        """Return the entry of the schema in `fields`, which are those of a registration request."""
        definition = {"subject": subject} | {name: fields.get(name) for name in ("schema", "schemaType", "references")}
        definition = {name: value for name, value in definition.items() if value and value != "AVRO"}
        for entry in self.schemas:
            if definition.items() <= entry.items():
                return entry
        schema_id = len(self.schemas) + 1
        version = 1 + sum(entry["subject"] == subject for entry in self.schemas)
        self.schemas.append(definition | {"id": schema_id, "guid": str(uuid.UUID(int=schema_id)), "version": version})
        return self.schemas[-1]

    def find_schema(self, path):
        for entry in self.schemas:
            paths = ("/schemas/ids/{id}", "/schemas/guids/{guid}", "/subjects/{subject}/versions/{version}")
            if path in (template.format(**entry) for template in paths):
                return entry
        return None


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        entry = self.server.find_schema(unquote(urlsplit(self.path).path))
        self._respond(*((200, entry) if entry else (404, {"error_code": 40403, "message": "Schema not found"})))

    def do_POST(self):
        subject = unquote(re.match(r"/subjects/([^/?]+)", self.path)[1])
        fields = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._respond(200, self.server.register_schema(subject, fields))

    def _respond(self, status, body):
        self.server.request_count += 1
        time.sleep(self.server.delay_seconds)
        if self.headers["Authorization"] != AUTHORIZATION:
            status = 401
            body = {"error_code": 401, "message": "Unauthorized"}
        status, body = self.server.forced_response or (status, body)
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_registry(tls_context=None):
    with MockRegistry(tls_context) as registry:
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def build_record_schema(field_types, name="Frame"):
    fields = [{"name": field_name, "type": field_type} for field_name, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def create_avro_serializer(registry, schema, references=(), **options):
    text = orjson.dumps(schema).decode()
    definition = Schema(text, "AVRO", list(references)) if references else text
    return AvroSerializer(registry.create_client(), definition, conf=options)


def serialize_data(serializer, data, part=MessageField.VALUE, headers=None):
    return serializer(data, SerializationContext("frames", part, headers))
