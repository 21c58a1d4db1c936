"""Terminal output: progress bars, tables and JSON Lines."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import orjson

COLUMN_SEPARATOR = "  "


@contextmanager
def track_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar with `title` if standard error is a terminal.

    Yields a callback that takes the fraction of the work that was completed since its previous call.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=1)
        yield lambda fraction: progress.advance(task, fraction)


def escape_text(text: str) -> str:
    """Return `text` with unprintable characters escaped, so that data cannot inject newlines or terminal codes."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )


def print_lines(lines: Iterable[str]) -> None:
    """Print each of `lines`, escaped."""
    for line in lines:
        print(escape_text(line))


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print(orjson.dumps(value).decode())


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return escape_text(", ".join(map(str, value)))
    return escape_text(str(value))


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Print the `columns` of `rows` under a header, left-aligned, and never wrapped or truncated.

    `rich.table` takes 200 times the CPU time: 1.8 s against 0.009 s for 5,000 rows. This takes 0.3 s for 100,000.
    """
    lines = [[column.upper() for column in columns]]
    lines += ([_format_cell(row[column]) for column in columns] for row in rows)
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    sys.stdout.writelines(COLUMN_SEPARATOR.join(map(str.ljust, cells, widths)).rstrip() + "\n" for cells in lines)


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `rows` as a table of `columns`, or with all their fields as JSON Lines if `as_json` is true."""
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(rows, columns)


def print_mapping(mapping: Mapping[str, Any], key_header: str, as_json: bool) -> None:
    """Print `mapping` as a table with the columns `key_header` and `value`, or as one object if `as_json` is true."""
    if as_json:
        print_json(mapping)
    else:
        print_table([{key_header: key, "value": value} for key, value in mapping.items()], [key_header, "value"])
