"""Conversion of the API's arguments: paths, DataFrames and loaded objects."""

from collections.abc import Sequence
from os import PathLike

from offnominal.agents.catalogue.classifier import Classifier
from offnominal.agents.engines.model import Model
from offnominal.daemon.engines.model_file import load_classifier, load_model
from offnominal.daemon.table_options import TableOptions
from offnominal.daemon.tables import Table, TableLike, open_table
from offnominal.models.compute import choose_device
from offnominal.models.errors import InvalidInputError

type ModelLike = Model | str | PathLike[str]
type ClassifierLike = Classifier | str | PathLike[str]


def open_tables(data: TableLike | Sequence[TableLike], options: TableOptions) -> list[Table]:
    """Return `data`, one table or a sequence of them, as a list of `Table`s with `options`."""
    if isinstance(data, str | bytes) or not isinstance(data, Sequence):
        return [open_table(data, **options)]
    if not data:
        raise InvalidInputError("data is an empty sequence; expected at least one path or DataFrame")
    return [open_table(source, **options) for source in data]


def resolve_model(model: ModelLike, device: str) -> Model:
    """Load `model` onto `device` if it is a path. A `Model` is returned as it is, on its own device."""
    choose_device(device)  # validates the name even if nothing is loaded
    if isinstance(model, Model):
        return model
    if isinstance(model, str | PathLike):
        return load_model(model, device)
    raise InvalidInputError(f"model has type {type(model).__name__}; expected a Model or a path")


def resolve_classifier(classifier: ClassifierLike | None, model: Model, device: str) -> Classifier | None:
    """Load `classifier` for `model` onto `device` if it is a path. A `Classifier` or None is returned as it is."""
    if classifier is None or isinstance(classifier, Classifier):
        return classifier
    if isinstance(classifier, str | PathLike):
        return load_classifier(classifier, model, device)
    raise InvalidInputError(f"classifier has type {type(classifier).__name__}; expected a Classifier or a path")
