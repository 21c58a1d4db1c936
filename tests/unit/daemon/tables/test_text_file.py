"""Text is decoded without loss."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offnominal.daemon.tables.text_file import ENCODING_SAMPLE_BYTES, TextFile
from tests.unit.daemon.tables.samples import write_file

CELLS = ["time", "temp °C", "µm", "Süd", "é", "°", "#", "N1 (%)", "12\u00a0345", '"a"', "m³/h", "€", "1.5"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def read_text(path):
    return "".join(chunk.text for chunk in TextFile(path).read_chunks())


@settings(max_examples=60)
@given(st.lists(st.sampled_from(CELLS), min_size=2, max_size=30), st.sampled_from(ENCODINGS))
def test_short_table_is_decoded(tmp_path_factory, cells, encoding):
    text = ";".join(cells) + "\n1;2\n"
    assert read_text(write_file(tmp_path_factory.getbasetemp(), text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_character_far_from_the_start_is_decoded(tmp_path, encoding):
    text = "1,flow,2.5\n" * (ENCODING_SAMPLE_BYTES // 4) + "1,temp °C,3.5\n" * (ENCODING_SAMPLE_BYTES // 4)
    assert read_text(write_file(tmp_path, gzip.compress(text.encode(encoding)), "table.csv.gz")) == text


def test_big_endian_utf_16_is_decoded(tmp_path):
    text = "temp °C,x\n" * ENCODING_SAMPLE_BYTES
    assert read_text(write_file(tmp_path, f"\ufeff{text}".encode("utf-16-be"))) == text
