"""The commands that describe, compare, promote and roll back models."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from offnominal.daemon.commands.compute import compute_reproducibly
from offnominal.daemon.commands.kafka_access import run_with_state_reader
from offnominal.daemon.commands.options import (
    BrokerOption,
    ConfigOption,
    DeviceOption,
    JsonOption,
    NoteOption,
    TablesArgument,
    add_table_options,
    format_example,
)
from offnominal.daemon.commands.output import print_json, print_mapping, print_rows, print_table, track_progress
from offnominal.daemon.table_options import TableOptions

app = Typer()
HELP_PANEL = "Models"
EngineTypeOption = Annotated[str, Option(help="The name of an engine type in the daemon's settings.")]
AfreshOption = Annotated[
    bool, Option("--afresh", help="Proceed even if baselines and open episodes cannot be transferred.")
]


@app.command("describe", rich_help_panel=HELP_PANEL, epilog=format_example("describe fleet.model"))
def describe_model(model: Path, as_json: JsonOption = False) -> None:
    """Print a model file's version, columns and thresholds."""
    from offnominal.daemon.engines import comparison
    from offnominal.daemon.engines.model_file import load_model

    print_mapping(comparison.describe_model(load_model(model)), "fact", as_json)


@app.command(
    "compare", rich_help_panel=HELP_PANEL, epilog=format_example("compare current.model candidate.model flights.csv")
)
@add_table_options
@compute_reproducibly()
def compare_models(
    current: Path,
    candidate: Path,
    files: TablesArgument,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    *,
    table_options: TableOptions,
) -> None:
    """Backtest two models on the same tables, and list the episodes on which they differ."""
    from offnominal.daemon.engines import comparison
    from offnominal.daemon.engines.backtest import backtest_tables
    from offnominal.daemon.engines.model_file import load_model
    from offnominal.daemon.tables import Table

    tables = [Table(path, **table_options) for path in files]
    models = {"current": load_model(current, device), "candidate": load_model(candidate, device)}
    backtests = {}
    for role, model in models.items():
        with track_progress(f"Scoring with the {role} model") as on_progress:
            backtests[role] = backtest_tables(model, tables, on_progress=on_progress)
    totals = comparison.count_totals(backtests)
    differences = comparison.find_differences(backtests)
    if as_json:
        print_json({"totals": totals, "differences": differences})
    else:
        print_table(totals, columns=list(totals[0]))
        print(f"\nEpisodes on which they differ: {len(differences):,}")
        print_table(differences, ["asset", "onset", "current", "candidate", "summary"])


@app.command("promote", rich_help_panel=HELP_PANEL, epilog=format_example("promote candidate.model"))
def promote_model(
    model: Path,
    engine_type: EngineTypeOption = "default",
    afresh: AfreshOption = False,
    note: NoteOption = "",
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Send a model to every worker, which switches to it without a restart."""
    from offnominal.daemon.engines.model_file import load_model
    from offnominal.daemon.operations import actions

    loaded_model = load_model(model)
    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.promote_model(reader, loaded_model, engine_type, afresh, note)
    )
    print(confirmation)


@app.command("rollback", rich_help_panel=HELP_PANEL, epilog=format_example("rollback"))
def roll_back_model(
    engine_type: EngineTypeOption = "default",
    afresh: AfreshOption = False,
    note: NoteOption = "",
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Undo the latest promotion."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.roll_back_model(reader, engine_type, afresh, note)
    )
    print(confirmation)


@app.command("models", rich_help_panel=HELP_PANEL, epilog=format_example("models"))
def list_models(as_json: JsonOption = False, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """List each engine type's deployed model, and those promoted since."""
    from offnominal.daemon.operations import queries

    rows = run_with_state_reader(config, broker, queries.list_models)
    print_rows(rows, ["engine_type", "model", "command", "in_use", "by", "note"], as_json)
