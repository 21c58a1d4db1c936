"""The options of training. The command line imports this module for their limits, so it must import quickly."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral

from offnominal.models.errors import InvalidInputError

MIN_LEARN_FRAMES = 10
MAX_LEARN_FRAMES = 10**9
MAX_SEED = 2**32 - 1


def _require_integer(name: str, value: object, minimum: int, maximum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InvalidInputError(f"{name} is {value!r}; expected an integer from {minimum:,} to {maximum:,}")


def split_column_names(names: str | Sequence[str]) -> list[str]:
    """Return `names`, a comma-separated string or a sequence, as a list."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of `offnominal train`, with its defaults."""

    time: str | None = None
    """The time column, or several with commas between them. With none, rows are one second apart."""
    asset: str | None = None
    """The column that names each row's asset. With none, all rows are of one asset."""
    conditions: str | Sequence[str] = ()
    """The columns that set the operating point."""
    signals: str | Sequence[str] = ()
    """The columns to monitor. With none, they are the other numeric columns."""
    healthy: str | None = None
    """The column in which 1 marks a row as confirmed healthy. With none, all rows are healthy."""
    learn_frames: int | None = None
    """The frames from which a new asset learns its baseline. None chooses them from the history."""
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        for name, column in (("time", self.time), ("asset", self.asset), ("healthy", self.healthy)):
            if not isinstance(column, str | None):
                raise InvalidInputError(f"{name} is {column!r}; expected a column name as a string, or None")
        for name, columns in (("conditions", self.conditions), ("signals", self.signals)):
            if not isinstance(columns, Collection) or not all(isinstance(column, str) for column in columns):
                raise InvalidInputError(f"{name} is {columns!r}; expected column names as strings")
        _require_integer("seed", self.seed, 0, MAX_SEED)
        if self.learn_frames is not None:
            _require_integer("learn_frames", self.learn_frames, MIN_LEARN_FRAMES, MAX_LEARN_FRAMES)
