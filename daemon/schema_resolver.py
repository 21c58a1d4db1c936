"""The schemas that fetched records need. A record whose schema is unavailable is delayed, and never rejected."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from offnominal.agents.handler import Record
from offnominal.agents.wire_format import (
    SchemaId,
    Transcoder,
    create_rejecting_transcoder,
    create_transcoder,
    list_schema_ids,
)
from offnominal.daemon.metrics import Metrics
from offnominal.daemon.schema_registry import RegistryUnavailableError, SchemaRegistryClient
from offnominal.models.errors import InvalidInputError

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 0.5  # for the schemas of one batch, because the other partitions wait too
RETRY_INTERVAL_SECONDS = 2
LOG_INTERVAL_SECONDS = 60
MAX_CACHED_SCHEMAS = 1000


class ResolvedRecords(NamedTuple):
    """The leading records of a batch whose schemas are available, and the transcoders of those schemas."""

    records: Sequence[Record]
    transcoders: dict[SchemaId, Transcoder]


class SchemaResolver:
    """Fetches schemas with `client`, and caches those that exist. A missing one may yet be registered."""

    def __init__(self, client: SchemaRegistryClient, metrics: Metrics) -> None:
        self._client = client
        self._metrics = metrics
        self._transcoders: dict[SchemaId, Transcoder] = {}
        self._requests: dict[SchemaId, asyncio.Task[Transcoder | None]] = {}
        self._next_log_time = 0.0

    async def resolve_records(self, records: Sequence[Record]) -> ResolvedRecords:
        """Return `records` up to the first whose schema is not available within `MAX_WAIT_SECONDS`.

        The request for that schema continues, and a later call uses its result.
        """
        transcoders: dict[SchemaId, Transcoder] = {}
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        for index, record in enumerate(records):
            for schema_id in list_schema_ids(record):
                if schema_id in transcoders:
                    continue
                transcoder = self._transcoders.get(schema_id) or await self._wait_for_transcoder(schema_id, deadline)
                if not transcoder:
                    return ResolvedRecords(records[:index], transcoders)
                transcoders[schema_id] = transcoder
        return ResolvedRecords(records, transcoders)

    async def _wait_for_transcoder(self, schema_id: SchemaId, deadline: float) -> Transcoder | None:
        if schema_id not in self._requests:
            self._requests[schema_id] = asyncio.create_task(self._fetch_transcoder(schema_id))
        request = self._requests[schema_id]
        await asyncio.wait([request], timeout=max(deadline - time.monotonic(), 0))
        if not request.done():
            return None
        self._requests.pop(schema_id, None)
        return request.result()

    async def _fetch_transcoder(self, schema_id: SchemaId) -> Transcoder | None:
        """Return the transcoder of `schema_id`, or None after `RETRY_INTERVAL_SECONDS` if the request fails."""
        try:
            schema_type, definitions = await self._client.fetch_schema(schema_id)
        except InvalidInputError as error:
            return create_rejecting_transcoder(f"cannot be decoded: {error}")
        except RegistryUnavailableError as error:
            self._report_failure(schema_id, error)
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)
            return None
        if len(self._transcoders) >= MAX_CACHED_SCHEMAS:
            del self._transcoders[next(iter(self._transcoders))]
        self._transcoders[schema_id] = create_transcoder(schema_type, definitions)
        return self._transcoders[schema_id]

    def _report_failure(self, schema_id: SchemaId, error: RegistryUnavailableError) -> None:
        self._metrics.schema_registry_errors.inc()
        if time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
            log.warning("Records are waiting for schema %s from %s: %s", schema_id, self._client.url, error)
