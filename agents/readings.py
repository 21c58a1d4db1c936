"""Readings that are not plain numbers: status words, Booleans and categories. Tables and live frames share this."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from offnominal.agents.column_names import normalize_name
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

MISSING_VALUE_TOKENS = [
    *("", "-", "--", "?", "na", "n/a", "<na>", "nan", "nat", "nil", "none", "null", "\\n", "missing"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!"),  # error values of spreadsheets
]
# These words are never learned as categories. "none" may name a mode.
NON_CATEGORY_WORDS = frozenset({
    *MISSING_VALUE_TOKENS,
    *("bad", "bad input", "bad data", "bad quality", "no data", "no result", "no sample", "calc failed", "comm fail"),
    *("i/o timeout", "intf shut", "not connect", "pt created", "scan off", "configure", "over range", "under range"),
}) - {"none"}  # fmt: skip
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}
MAX_CATEGORIES = 10  # the detector treats a condition with more values as continuous
UNSEEN_CODE = -10.0  # further from every code than any two codes are apart, so its frame is outside the envelope
UNSEEN_LABEL = "(unseen)"

# A digit before any letter, as in "80l.5" or ">100". A bracketed error code may start a status word.
_MALFORMED_NUMBER_REGEX = re.compile(r"[^\w\[]*\d")


def parse_word(text: str) -> float | None:
    """Return the reading for `text`, which is not a number: 0 or 1 for a Boolean, and NaN for a status word.

    The result is None for a malformed number, which must not pass for a missing reading.

    >>> [parse_word(text) for text in ("TRUE", "Bad Input", "80l.5")]
    [1.0, nan, None]
    """
    if _MALFORMED_NUMBER_REGEX.match(text):
        return None
    return BOOLEAN_VALUES.get(text.strip().casefold(), math.nan)


def normalize_category(value: object) -> str:
    """Return `value` as a category's label, without differences of letter case, spacing or number format."""
    label = normalize_name(str(value))
    try:
        return repr(float(label)).removesuffix(".0")
    except ValueError:
        return label


def encode_category(value: object, categories: Sequence[str]) -> float:
    """Return the index of `value` in the normalized `categories`, NaN if it is missing, or `UNSEEN_CODE`.

    >>> [encode_category(value, ["false", "true"]) for value in (True, "0", "N/A", "half")]
    [1.0, 0.0, nan, -10.0]
    """
    if value is None:
        return math.nan
    label = normalize_category(value)
    synonym = {"false": "0", "true": "1", "0": "false", "1": "true"}.get(label)
    for candidate in (label, synonym):
        if candidate in categories:
            return float(categories.index(candidate))
    return math.nan if label in NON_CATEGORY_WORDS else UNSEEN_CODE


def decode_category(code: float, categories: Sequence[str]) -> str | None:
    """Return a label that `encode_category` maps to `code`."""
    if math.isnan(code):
        return None
    return UNSEEN_LABEL if code == UNSEEN_CODE else categories[int(code)]


class ReadingParser:
    """Converts the field values of live frames to readings.

    Args:
        categories: The labels of each categorical condition.

    Attributes:
        status_word_counts: The number of status words so far, by column.
    """

    def __init__(self, categories: Mapping[str, Sequence[str]]) -> None:
        self._categories = categories
        self.status_word_counts = Counter[str]()

    def parse_value(self, column: str, value: object, frame_count: int = 1) -> float:
        """Return `value`, the field of the model's `column` in `frame_count` frames, as a reading, or NaN if missing.

        Raises:
            InvalidRecordError: `value` is an array, an object or a malformed number.
        """
        if value is None:
            return math.nan
        if isinstance(value, list | dict):
            description = "an array" if isinstance(value, list) else "an object"
            raise InvalidRecordError(f"{column!r} is {description}; expected a number", DeadLetterReason.WRONG_TYPE)
        if column in self._categories:
            reading = encode_category(value, self._categories[column])
        else:
            reading = _parse_number(column, value)
        if math.isnan(reading) and isinstance(value, str) and normalize_category(value) not in ("", "nan"):
            self.status_word_counts[column] += frame_count
        return reading


def _parse_number(column: str, value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        reading = parse_word(value) if isinstance(value, str) else None
    if reading is None:
        raise InvalidRecordError(f"{column!r} is {repr(value)[:40]}; expected a number", DeadLetterReason.WRONG_TYPE)
    return reading
