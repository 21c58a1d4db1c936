"""Numbers in text cells, with either decimal mark and with thousands separators."""

import polars as pl

from offnominal.daemon.table_options import DecimalMark

_DECIMAL_PATTERNS: dict[DecimalMark, str] = {"point": r"\.", "comma": ","}
_THOUSANDS_PATTERNS: dict[DecimalMark, str] = {"point": ",", "comma": r"\."}
_LEADING_GROUP_PATTERN = r"^[-+]?[1-9]\d{0,2}"
_SPACED_GROUP_PATTERN = r"\b[ '\u00a0\u2019\u202f](\d{3})\b"  # thousands after a space or an apostrophe
_UNICODE_MINUS = "\u2212"


def normalize_number_text(text: pl.Series) -> pl.Series:
    """Return `text` with an ASCII minus sign, and without spaces or apostrophes as thousands separators."""
    return text.str.replace(_UNICODE_MINUS, "-").str.replace_all(_SPACED_GROUP_PATTERN, "$1")


def is_ambiguous_number(text: pl.Series, mark: DecimalMark) -> pl.Series:
    """Return which cells of `text` are like 1.234, where `mark` may be a decimal mark or a thousands separator."""
    return text.str.contains(rf"{_LEADING_GROUP_PATTERN}{_DECIMAL_PATTERNS[mark]}\d{{3}}$")


def is_number_with_comma(text: pl.Series) -> pl.Series:
    """Return which cells of `text` have a comma, and otherwise only the characters of a number."""
    return text.str.contains(r"^[-+]?[\d.]*,[\d.,]*([eE][-+]?\d+)?$")


def detect_decimal_marks(text: pl.Series) -> set[DecimalMark]:
    """Return each decimal mark that is the only valid reading of some cell of `text`."""
    marks: set[DecimalMark] = set()
    for mark, decimal in _DECIMAL_PATTERNS.items():
        thousands = _THOUSANDS_PATTERNS[mark]
        has_fraction = text.str.contains(rf"^[-+]?\d*{decimal}\d+([eE][-+]?\d+)?$")
        has_groups = text.str.contains(rf"{_build_grouped_pattern(mark)}({decimal}\d+|{thousands}\d{{3}})$")
        if ((has_fraction & ~is_ambiguous_number(text, mark)) | has_groups).any():
            marks.add(mark)
    return marks


def parse_number_text(text: pl.Series, mark: DecimalMark) -> pl.Series:
    """Return normalized `text` as Float64 with decimal mark `mark`. A cell that is not a number becomes null."""
    has_groups = text.str.contains(rf"{_build_grouped_pattern(mark)}(\D|$)")
    ungrouped = text.str.replace_all(_THOUSANDS_PATTERNS[mark], "").zip_with(has_groups, text)
    return ungrouped.str.replace(_DECIMAL_PATTERNS[mark], ".").cast(pl.Float64, strict=False)


def _build_grouped_pattern(mark: DecimalMark) -> str:
    """Return the pattern of an integer part with the thousands separator that goes with decimal mark `mark`."""
    return rf"{_LEADING_GROUP_PATTERN}({_THOUSANDS_PATTERNS[mark]}\d{{3}})+"
