"""The msgspec type of a plain frame: a flat JSON object with every column, under its exact name."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec

from offnominal.agents.engines.field_parser import DEFAULT_TIME_OPTIONS, FieldParser
from offnominal.agents.engines.frames import DEFAULT_ASSET
from offnominal.agents.identifiers import MAX_NAME_LENGTH
from offnominal.agents.readings import encode_category
from offnominal.agents.timestamps import MAX_PLAUSIBLE_SECONDS, UNITS_PER_SECOND, infer_time_unit

type PlainFrame = Any

MAX_CACHED_LABELS = 256
_ShortText = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_UNSUPPORTED_NAME_PATTERN = re.compile(r'["\\\x00-\x1f]')  # msgspec rejects field names that JSON must escape


def define_plain_frame(fields: FieldParser, numeric_fields: Mapping[str, str]) -> Any:
    """Return a struct type whose decoding raises `ValueError` for any frame that is not plain.

    Args:
        fields: The parser of the model's columns.
        numeric_fields: The column of each attribute that holds a reading. The other attributes are `asset`, `time` in
            Unix seconds and, with time options, `fold_seconds`.
    """
    columns = fields.columns
    json_names = {"time": fields.time_field, **numeric_fields}
    types: dict[str, Any] = {"time": float | str} | dict.fromkeys(numeric_fields, float)
    namespace: dict[str, Any] = {}
    if columns.asset:
        json_names["asset"] = columns.asset
        types["asset"] = _ShortText | int
    else:
        namespace["asset"] = DEFAULT_ASSET
    if any(map(_UNSUPPORTED_NAME_PATTERN.search, json_names.values())):
        return msgspec.defstruct("Frame", [], namespace={"__post_init__": _reject_frame})

    computed_fields = []
    if fields.time_options == DEFAULT_TIME_OPTIONS:
        convert_frame = _create_time_converter(fields)
    else:
        convert_frame = _create_local_time_converter(fields)
        types["time"] = int | float | str  # a pattern such as %Y%m%d%H%M%S applies to integers
        computed_fields.append(("fold_seconds", Any, 0.0))
        json_names["fold_seconds"] = max(json_names.values(), key=len) + "_"  # differs from every column

    labels = {key: columns.categories[name] for key, name in numeric_fields.items() if name in columns.categories}
    if labels:
        types |= dict.fromkeys(labels, _ShortText | bool | int | float)
        convert_frame = _add_category_conversion(convert_frame, labels)
    namespace["__post_init__"] = convert_frame
    struct_fields: list[Any] = [*types.items(), *computed_fields]
    return msgspec.defstruct("Frame", struct_fields, rename=json_names, namespace=namespace, gc=False)


def _create_time_converter(fields: FieldParser) -> Callable[[PlainFrame], None]:
    def convert_time(frame: PlainFrame) -> None:
        if type(frame.time) is str or not 1 < frame.time < MAX_PLAUSIBLE_SECONDS:
            is_large_count = type(frame.time) is float and frame.time >= MAX_PLAUSIBLE_SECONDS
            if is_large_count and (unit := infer_time_unit(frame.time)):  # common, and cheaper than the parser
                frame.time /= UNITS_PER_SECOND[unit]
            else:
                frame.time, _ = fields.parse_time(frame.time)

    return convert_time


def _create_local_time_converter(fields: FieldParser) -> Callable[[PlainFrame], None]:
    def convert_time(frame: PlainFrame) -> None:
        frame.time, frame.fold_seconds = fields.parse_time(frame.time)

    return convert_time


def _add_category_conversion(
    convert_time: Callable[[PlainFrame], None], labels_by_attribute: Mapping[str, list[str]]
) -> Callable[[PlainFrame], None]:
    encoders = {
        attribute: lru_cache(MAX_CACHED_LABELS, typed=True)(partial(encode_category, categories=labels))
        for attribute, labels in labels_by_attribute.items()
    }

    def convert_frame(frame: PlainFrame) -> None:
        convert_time(frame)
        for attribute, encode_label in encoders.items():
            code = encode_label(getattr(frame, attribute))
            if math.isnan(code):
                raise ValueError("a status word needs the general path, which counts it")
            setattr(frame, attribute, code)

    return convert_frame


def _reject_frame(frame: PlainFrame) -> None:
    raise ValueError("these columns need the general path")
