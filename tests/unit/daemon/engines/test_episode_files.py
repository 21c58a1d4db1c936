import pytest

from offnominal.agents.engines.exemplars import EpisodeSample, encode_episode_message
from offnominal.agents.json_codec import encode_json
from offnominal.daemon.engines.episode_files import read_episode_files, read_episode_names
from offnominal.models.errors import InputFileError

SAMPLE = EpisodeSample("a", "engine-a", 0, {"egt_k": 1.0})
SAMPLE_LINE = encode_json(encode_episode_message(SAMPLE)) + b"\n"
FAULT_TYPES = {"a": "type-1", "b": "type-1", "c": None}


def read_names(tmp_path, rows):
    path = tmp_path / "names.csv"
    path.write_text(f"id,name\n{rows}")
    return read_episode_names(path, dict.fromkeys(FAULT_TYPES, ()), FAULT_TYPES)


def test_byte_order_mark_and_blank_lines_are_ignored(tmp_path):
    path = tmp_path / "episodes.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + SAMPLE_LINE + b"\n" + SAMPLE_LINE)
    assert read_episode_files([path]) == [SAMPLE, SAMPLE]


def test_error_names_the_malformed_line(tmp_path):
    path = tmp_path / "episodes.jsonl"
    path.write_bytes(SAMPLE_LINE + b"\xff\n")
    with pytest.raises(InputFileError, match=r"episodes.jsonl, line 2"):
        read_episode_files([path])


def test_name_of_an_episode_overrides_that_of_its_type(tmp_path):
    assert read_names(tmp_path, "b,Fouling\ntype-1,Erosion\n") == {"a": "Erosion", "b": "Fouling"}


@pytest.mark.parametrize(
    ("rows", "expected"), [("x,Erosion\n", "is not in the history"), ("a,Erosion\na,Fouling\n", "is named twice")]
)
def test_unknown_or_repeated_id_is_rejected(tmp_path, rows, expected):
    with pytest.raises(InputFileError, match=expected):
        read_names(tmp_path, rows)
