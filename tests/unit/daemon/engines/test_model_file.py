import pytest

from offnominal.agents.serialization import StorageFormat
from offnominal.daemon.engines.model_file import load_model, save_model
from offnominal.models.errors import CorruptDataError, FormatVersionError, InputFileError, InvalidInputError


def test_model_round_trips_through_a_string_path_in_a_new_directory(model, tmp_path):
    path = str(tmp_path / "models" / "fleet.model")
    save_model(model, path)
    assert load_model(path).version == model.version


def test_saving_onto_a_directory_leaves_no_temporary_file(model, tmp_path):
    (tmp_path / "models").mkdir()
    with pytest.raises(InvalidInputError, match="is a directory"):
        save_model(model, tmp_path / "models")
    assert [path.name for path in tmp_path.iterdir()] == ["models"]


@pytest.mark.parametrize(
    ("content", "error_type"),
    [
        pytest.param(b"time,egt", CorruptDataError, id="text"),
        pytest.param(StorageFormat("model", version=99).serialize({}), FormatVersionError, id="newer"),
        pytest.param(StorageFormat("classifier", version=1).serialize({}), InputFileError, id="classifier"),
    ],
)
def test_unreadable_file_raises_a_specific_error_with_its_path(tmp_path, content, error_type):
    path = tmp_path / "fleet.model"
    path.write_bytes(content)
    with pytest.raises(error_type, match=r"fleet\.model: "):
        load_model(path)
