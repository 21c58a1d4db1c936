"""Whether the model file of a starting worker may replace the model that the deployment uses."""

import logging
import shlex
from pathlib import Path
from typing import Protocol

from offnominal.agents.commands import DEFAULT_ENGINE_TYPE, ModelReleaseCommand
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.models.errors import ConfigurationError

log = logging.getLogger(__name__)


class ColumnRoles(Protocol):
    @property
    def conditions(self) -> list[str]: ...

    @property
    def signals(self) -> list[str]: ...


def has_same_columns(first: ColumnRoles, second: ColumnRoles) -> bool:
    """Return whether baselines and open episodes carry over between models with the columns `first` and `second`."""
    return first.conditions == second.conditions and first.signals == second.signals


def describe_column_difference(first: ColumnRoles, second: ColumnRoles) -> str:
    """Return a clause that names the conditions and signals that only one of `first` and `second` has."""
    differing_columns = set(first.conditions) ^ set(second.conditions)
    differing_columns |= set(first.signals) ^ set(second.signals)
    return f"the models differ in {', '.join(sorted(differing_columns)) or 'the order of their columns'}"


def _format_promote_command(model_path: Path, engine_type: str) -> str:
    flags = [] if engine_type == DEFAULT_ENGINE_TYPE else ["--engine-type", engine_type]
    return shlex.join(["offnominal", "promote", str(model_path), *flags])


def should_deploy(command: ModelReleaseCommand, model_path: Path, operator_state: OperatorState) -> bool:
    """Return whether a worker must send `command`, the deploy command of its file `model_path`.

    A deploy command ends the promotions in `operator_state`. A file that was deployed earlier and has been replaced
    does not end them, because an old worker can restart at any time during a rolling upgrade.

    Raises:
        ConfigurationError: The file has other columns than the model in use, whose state it would discard.
    """
    releases = operator_state.releases.get(command.engine_type)
    if not releases:
        return True
    if command.model == releases[0].model:
        return False
    current = releases[-1]
    promote_command = _format_promote_command(model_path, command.engine_type)
    if not has_same_columns(command, current):
        raise ConfigurationError(
            f"{model_path} would discard the baselines and open episodes of model {current.model}, which is in use, "
            f"because {describe_column_difference(command, current)}; to change the model, run "
            f"`{promote_command} --afresh`; for a separate deployment, set topic_prefix"
        )
    if current.command == "deploy" or current.model == command.model:
        return True
    if (command.engine_type, command.model) in operator_state.deployed_versions:
        message = "%s was replaced earlier, so promoted model %s stays in use; to return to the file, run `%s`"
        log.warning(message, model_path, current.model, promote_command)
        return False
    log.warning("%s is a new model file, and ends the promotion of model %s", model_path, current.model)
    return True
