"""A text file, plain or compressed, in chunks of whole lines."""

import gzip
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from offnominal.models.errors import InputFileError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of precedence; UTF-16 needs its byte order mark
ENCODING_SAMPLE_BYTES = 1 << 16
BATCH_CHARACTERS = 1 << 22  # the batch size of text formats
SAMPLE_CHARACTERS = 1 << 21  # bounds the cost of detecting the layout of a wide table
MAX_LINE_LENGTH = 1 << 20


class TextChunk(NamedTuple):
    """Whole lines, the number of the first one, and the fraction of the file that has been read after them."""

    text: str
    first_line: int
    progress: float


class TextFile:
    """The file at `path`, in one of `ENCODINGS`. Raises `InputFileError` if it is in none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # The library's ranking and threshold measure resemblance to prose, and take some UTF-8 tables for Windows-1252.
        matches = charset_normalizer.from_bytes(
            self._read_encoding_sample(), cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False
        )
        match = next((match for name in ENCODINGS for match in matches if name in match.could_be_from_charset), None)
        if match is None or "\0" in "".join(str(match).splitlines()[:2]):
            raise InputFileError(
                "it is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark; "
                "save it as CSV in UTF-8, or end its name in .xlsx or .parquet"
            )
        self._encoding = "utf_8_sig" if "utf_8" in match.could_be_from_charset else match.encoding

    def read_sample(self, max_lines: int) -> str:
        """Return the first `max_lines` lines, or fewer once they have `SAMPLE_CHARACTERS`."""
        lines = (line for chunk in self.read_chunks() for line in io.StringIO(chunk.text))
        sample = io.StringIO()
        for line in islice(lines, max_lines):
            sample.write(line)
            if sample.tell() >= SAMPLE_CHARACTERS:
                break
        return sample.getvalue()

    def read_chunks(self, skip_lines: int = 0) -> Iterator[TextChunk]:
        """Yield the lines after the first `skip_lines`, about `BATCH_CHARACTERS` at a time."""
        with (
            self._path.open("rb") as raw_file,
            io.TextIOWrapper(self._decompress(raw_file), self._encoding, errors="replace") as file,
        ):
            first_line = 1 + len(list(islice(file, skip_lines)))
            while text := file.read(BATCH_CHARACTERS):
                line_remainder = file.readline(MAX_LINE_LENGTH)
                if len(line_remainder) == MAX_LINE_LENGTH:
                    raise InputFileError(f"a line is longer than {MAX_LINE_LENGTH:,} characters")
                text += line_remainder
                yield TextChunk(text, first_line, raw_file.tell() / self._path.stat().st_size)
                first_line += text.count("\n")

    def _decompress(self, raw_file: io.BufferedReader) -> gzip.GzipFile | io.BufferedReader:
        return gzip.GzipFile(fileobj=raw_file) if self._path.suffix.lower() == ".gz" else raw_file

    def _read_encoding_sample(self) -> bytes:
        """Return the first block of lines that is not ASCII, wherever it is, or else the first block."""
        with self._path.open("rb") as raw_file, self._decompress(raw_file) as file:
            first_block = block = file.read(ENCODING_SAMPLE_BYTES) + file.readline(MAX_LINE_LENGTH)
            while block and block.isascii():
                block = file.read(ENCODING_SAMPLE_BYTES) + file.readline(MAX_LINE_LENGTH)
        sample = block or first_block
        is_cut = len(sample) > ENCODING_SAMPLE_BYTES and len(sample) % 2
        return sample + b"\0" if is_cut else sample  # readline stops inside the line feed of UTF-16
