"""A client of a Confluent-compatible schema registry."""

from http import HTTPStatus
from urllib.parse import quote

import aiohttp
import msgspec

from offnominal.agents.wire_format import SchemaId
from offnominal.daemon.settings import Settings
from offnominal.daemon.tls import create_client_context
from offnominal.models.errors import InvalidInputError

REQUEST_TIMEOUT_SECONDS = 10
MAX_REFERENCES = 100
NOT_FOUND_CODES = (40401, 40402, 40403)  # of a subject, a version and a schema


class RegistryUnavailableError(Exception):
    """The registry gave no answer about a schema, so the request must be repeated."""


class SchemaReference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class RegisteredSchema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[SchemaReference] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class SchemaRegistryClient:
    """Fetches schemas from the setting `schema_registry_url`."""

    def __init__(self, settings: Settings) -> None:
        self.url = (settings.schema_registry_url or "").rstrip("/")
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if settings.schema_registry_username and settings.schema_registry_password:
            password = settings.schema_registry_password.get_secret_value()
            self._headers["Authorization"] = aiohttp.encode_basic_auth(settings.schema_registry_username, password)
        self._tls_context = create_client_context(settings.schema_registry_ca_file, "schema_registry_ca_file")

    async def fetch_schema(self, schema_id: SchemaId) -> tuple[str, list[str]]:
        """Return the arguments of `create_transcoder` for `schema_id`.

        Raises:
            InvalidInputError: The registry lacks the schema or one of its references, or there are too many of those.
            RegistryUnavailableError: Any other failure, which includes rejected credentials.
        """
        path = f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}"
        try:
            async with aiohttp.ClientSession(
                headers=self._headers, timeout=aiohttp.ClientTimeout(REQUEST_TIMEOUT_SECONDS)
            ) as session:
                schema = await self._request_schema(session, path)
                definitions = await self._fetch_definitions(session, schema, set())
        except (aiohttp.ClientError, OSError, msgspec.DecodeError, UnicodeError) as error:
            raise RegistryUnavailableError(f"{type(error).__name__}: {error}") from None
        return schema.schema_type, definitions

    async def _fetch_definitions(
        self, session: aiohttp.ClientSession, schema: RegisteredSchema, visited: set[SchemaReference]
    ) -> list[str]:
        """Return the text of the Avro references of `schema` that are not in `visited`, depth first, then its own."""
        definitions = []
        for reference in (schema.references or []) if schema.schema_type == "AVRO" else []:
            if reference in visited:
                continue
            visited.add(reference)
            if len(visited) > MAX_REFERENCES:
                raise InvalidInputError(f"it has over {MAX_REFERENCES} references")
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
            definitions += await self._fetch_definitions(session, await self._request_schema(session, path), visited)
        return [*definitions, schema.schema]

    async def _request_schema(self, session: aiohttp.ClientSession, path: str) -> RegisteredSchema:
        async with session.get(f"{self.url}/{path}", ssl=self._tls_context, allow_redirects=False) as response:
            body = await response.read()
        if response.status == HTTPStatus.OK:
            return msgspec.json.decode(body, type=RegisteredSchema)
        # A proxy or a wrong URL also gives 404, but without one of these codes.
        if response.status == HTTPStatus.NOT_FOUND and _decode_error_code(body) in NOT_FOUND_CODES:
            raise InvalidInputError(f"the registry has no {path.partition('?')[0]}")
        raise RegistryUnavailableError(f"HTTP {response.status} {response.reason} for {path}")


def _decode_error_code(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_ErrorResponse).error_code
    except msgspec.DecodeError:
        return None
