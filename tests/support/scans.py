"""Builders of A-scan records for tests."""

from offnominal.agents.ultrasonics.blocks import Block
from tests.support.factories import Record


def build_block_record(scan, start, stop, **header_fields):
    """Return a record with A-scans `start` to `stop` of `scan`. `header_fields` replace those of its header."""
    header = scan.header.model_copy(update={"first": start} | header_fields)
    return Record(Block(header, scan.ascans[start:stop]).to_bytes())
