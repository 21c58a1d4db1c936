"""Reading and writing the files of models and classifiers."""

from os import PathLike
from pathlib import Path

from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.engines.model import Model
from offnominal.daemon.atomic_files import stage_files, write_output_file
from offnominal.models.compute import choose_device
from offnominal.models.errors import CorruptDataError, FormatVersionError, InputFileError, InvalidInputError


def _load_file[Stored: (Model, Classifier)](stored_type: type[Stored], path: Path, device_name: str) -> Stored:
    device = choose_device(device_name)
    try:
        return stored_type.from_bytes(path.read_bytes(), device)
    except (CorruptDataError, FormatVersionError) as error:
        raise type(error)(f"{path}: {error}") from error
    except InvalidInputError as error:
        raise InputFileError(f"{path}: {error}") from error


def load_model(path: str | PathLike[str], device: str = "cpu") -> Model:
    """Read the model file at `path` onto `device`: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA if it is available.

    Raises:
        OSError: The file cannot be opened.
        FormatVersionError: This release does not read the file's format version.
        InvalidInputError: The file is damaged or is not a model.
        ConfigurationError: `device` does not exist.
    """
    return _load_file(Model, Path(path), device)


def load_classifier(path: str | PathLike[str] | None, model: Model, device: str = "cpu") -> Classifier | None:
    """Read the classifier file at `path` onto `device`, or return None if `path` is None.

    It raises the errors of `load_model`, and `InputFileError` if the classifier needs a signal that `model` lacks.
    """
    if path is None:
        return None
    classifier = _load_file(Classifier, Path(path), device)
    try:
        classifier.check_signals(model)
    except InvalidInputError as error:
        raise InputFileError(f"{path}: {error}") from error
    return classifier


def save_model(model: Model | Classifier, path: str | PathLike[str]) -> None:
    """Write `model` to `path`, creating its directory. The replacement is atomic, so no reader sees a partial file."""
    target_path = Path(path)
    with stage_files(target_path.parent) as staging_directory:
        write_output_file(staging_directory / target_path.name, model.to_bytes())
