"""Finding the conditions that are text or Boolean, and their labels."""

from collections import Counter
from collections.abc import Sequence

from offnominal.agents.readings import MAX_CATEGORIES, NON_CATEGORY_WORDS, normalize_category
from offnominal.daemon.tables import Table
from offnominal.daemon.tables.row_batch import RowBatch
from offnominal.models.errors import InputFileError

MIN_TEXT_FRACTION = 0.1  # less text among numbers is taken for status words


def _count_labels(batch: RowBatch, name: str) -> Counter[str]:
    label_counts = Counter[str]()
    for text, count in batch.get_text(name).alias("text").drop_nulls().value_counts().rows():
        label = normalize_category(text)
        if label not in NON_CATEGORY_WORDS:
            label_counts[label] += count
    return label_counts


def _has_text(batch: RowBatch, name: str) -> bool:
    if batch.get_column(name).dtype.is_numeric():
        return False
    label_counts = _count_labels(batch, name)
    number_count = batch.count_numbers(name)
    if len(label_counts) > MAX_CATEGORIES:
        return number_count == 0
    return label_counts.total() - number_count > MIN_TEXT_FRACTION * label_counts.total()


def find_categories(
    tables: Sequence[Table], first_batches: Sequence[RowBatch], conditions: Sequence[str]
) -> dict[str, list[str]]:
    """Return the sorted labels in all of `tables` for each of `conditions` that has text in `first_batches`.

    Raises:
        InputFileError: Such a condition has more than `MAX_CATEGORIES` labels.
    """
    labels = {name: set[str]() for name in conditions if any(_has_text(batch, name) for batch in first_batches)}
    if not labels:
        return {}
    for batch in (batch for table in tables for batch in table.iter_batches()):
        for name, column_labels in labels.items():
            column_labels.update(_count_labels(batch, name))
            if len(column_labels) > MAX_CATEGORIES:
                raise InputFileError(
                    f"{batch.path}: condition {name!r} has {len(column_labels):,} distinct values, such as "
                    f"{max(column_labels)[:40]!r}; expected numbers, or at most {MAX_CATEGORIES} labels"
                )
    return {name: sorted(column_labels) for name, column_labels in labels.items()}
