"""Condition monitoring for engine sensor frames and ultrasonic A-scans. docs/python-api.md describes this API.

Every command imports this module, so names that need torch or polars are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from offnominal.models.errors import (
    AuthorizationError,
    BrokerUnavailableError,
    ConfigurationError,
    CorruptDataError,
    FormatVersionError,
    InputFileError,
    InvalidInputError,
    InvalidRecordError,
    OffnominalError,
)

__all__ = [
    "AuthorizationError",
    "BacktestResult",
    "BatchResult",
    "BrokerUnavailableError",
    "ConfigurationError",
    "CorruptDataError",
    "FormatVersionError",
    "InputFileError",
    "InspectionResult",
    "InvalidInputError",
    "InvalidRecordError",
    "Model",
    "OffnominalError",
    "StreamingMonitor",
    "TableOptions",
    "TrainedModel",
    "__version__",
    "inspect_scan",
    "load_model",
    "run_backtest",
    "save_model",
    "train_model",
]

_MODULES_BY_EXPORT = {
    "BacktestResult": "offnominal.backtest",
    "BatchResult": "offnominal.streaming",
    "InspectionResult": "offnominal.ultrasonics",
    "Model": "offnominal.agents.engines.model",
    "StreamingMonitor": "offnominal.streaming",
    "TableOptions": "offnominal.daemon.table_options",
    "TrainedModel": "offnominal.training",
    "inspect_scan": "offnominal.ultrasonics",
    "load_model": "offnominal.daemon.engines.model_file",
    "run_backtest": "offnominal.backtest",
    "save_model": "offnominal.daemon.engines.model_file",
    "train_model": "offnominal.training",
}

if TYPE_CHECKING:
    from offnominal.agents.engines.model import Model
    from offnominal.backtest import BacktestResult, run_backtest
    from offnominal.daemon.engines.model_file import load_model, save_model
    from offnominal.daemon.table_options import TableOptions
    from offnominal.streaming import BatchResult, StreamingMonitor
    from offnominal.training import TrainedModel, train_model
    from offnominal.ultrasonics import InspectionResult, inspect_scan

    __version__: str
else:  # hidden from type checkers, which would otherwise accept any misspelled name

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("offnominal")
        if name in _MODULES_BY_EXPORT:
            return getattr(importlib.import_module(_MODULES_BY_EXPORT[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
