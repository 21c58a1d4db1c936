import numpy as np
import pytest

from offnominal.daemon.engines.training_options import TrainingOptions, split_column_names
from offnominal.models.errors import InvalidInputError


@pytest.mark.parametrize(
    ("name", "value"),
    [("seed", -1), ("seed", 2**32), ("seed", None), ("seed", True), ("learn_frames", 0), ("learn_frames", 60.5)],
)
def test_invalid_option_is_named_with_its_value(name, value):
    with pytest.raises(InvalidInputError, match=f"{name} is {value}; expected an integer"):
        TrainingOptions(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("time", ["a", "b"]), ("asset", 0), ("conditions", None), ("signals", [1])]
)
def test_column_name_must_be_a_string(name, value):
    with pytest.raises(InvalidInputError, match=f"{name} is .*; expected .*column name"):
        TrainingOptions(**{name: value})


def test_numpy_integer_is_accepted():
    assert TrainingOptions(learn_frames=np.int64(10)).learn_frames == 10


@pytest.mark.parametrize(
    ("names", "expected"), [("", []), ("alt", ["alt"]), (" alt, mach,", ["alt", "mach"]), (("a,b",), ["a,b"])]
)
def test_only_a_string_is_split_at_commas(names, expected):
    assert split_column_names(names) == expected
