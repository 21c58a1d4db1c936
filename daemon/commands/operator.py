"""The operator's commands. They go through Kafka, so they reach every worker and persist across restarts."""

import re
import sys
from typing import Annotated

from typer import Argument, Option, Typer

from offnominal.daemon.commands.kafka_access import run_with_clients, run_with_state_reader
from offnominal.daemon.commands.options import (
    MAX_PORT,
    BrokerOption,
    ConfigOption,
    JsonOption,
    NoteOption,
    format_example,
)
from offnominal.daemon.commands.output import escape_text, print_json, print_rows
from offnominal.models.errors import InvalidInputError

app = Typer()
HELP_PANEL = "Operations"
DURATION_PATTERN = re.compile(r"(?P<amount>\d{1,5}(?:\.\d+)?) ?(?P<unit>[smhd])")
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
AlertsArgument = Annotated[
    list[str], Argument(metavar="ID|ASSET...", help="Alert IDs. An asset selects all of its open alerts.")
]
UnseenOption = Annotated[bool, Option("--unseen", help="Accept an asset that is not in any checkpoint yet.")]


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, the value of `--for`: a number with the unit s, m, h or d, or `0`."""
    if text == "0":
        return 0.0
    match = DURATION_PATTERN.fullmatch(text.lower())
    if not match:
        raise InvalidInputError(f"--for is {text!r}; expected a number followed by s, m, h or d")
    return float(match["amount"]) * SECONDS_PER_UNIT[match["unit"]]


@app.command("watch", rich_help_panel=HELP_PANEL, epilog=format_example("watch --port 9465"))
def serve_dashboard(
    port: Annotated[int, Option(min=1, max=MAX_PORT, help="The HTTP port.")] = 9465,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Serve a live, read-only dashboard on loopback."""
    from offnominal.daemon.dashboard import server

    run_with_clients(config, broker, lambda clients: server.serve_dashboard(clients, port))


@app.command("alerts", rich_help_panel=HELP_PANEL, epilog=format_example("alerts --json"))
def list_alerts(as_json: JsonOption = False, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """List the open alerts, the most urgent first."""
    from offnominal.daemon.operations import queries

    rows = run_with_state_reader(config, broker, queries.list_open_alerts)
    print_rows(rows, ["id", "severity", "kind", "onset", "handling", "summary"], as_json)


@app.command("tail", rich_help_panel=HELP_PANEL, epilog=format_example("tail --from-start"))
def tail_alerts(
    from_start: Annotated[bool, Option("--from-start", help="Begin with the oldest message.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Print alert messages as they arrive, until interrupted."""
    from offnominal.daemon.operations.state_reader import KafkaStateReader

    async def print_alerts(reader: KafkaStateReader) -> None:
        async for alert in reader.follow_alerts(from_start):
            if as_json:
                print_json(alert)
            else:
                print(escape_text(f"{alert.time}  {alert.id}  {alert.state:<9}{alert.severity:<9}{alert.summary}"))
            sys.stdout.flush()

    run_with_state_reader(config, broker, print_alerts)


@app.command("assets", rich_help_panel=HELP_PANEL, epilog=format_example("assets"))
def list_assets(as_json: JsonOption = False, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """List the assets, as of the latest checkpoint."""
    from offnominal.daemon.operations import queries

    rows = run_with_state_reader(config, broker, queries.list_assets)
    print_rows(rows, ["asset", "engine_type", "latest", "to_learn", "open_alerts", "silenced"], as_json)


@app.command("ack", rich_help_panel=HELP_PANEL, epilog=format_example("ack engine-7 --note 'borescope booked'"))
def acknowledge_alerts(
    names: AlertsArgument, note: NoteOption = "", config: ConfigOption = None, broker: BrokerOption = None
) -> None:
    """Acknowledge alerts. They stop paging, unless they escalate."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.acknowledge_alerts(reader, names, "acknowledged", note)
    )
    print(confirmation)


@app.command("mark-false", rich_help_panel=HELP_PANEL, epilog=format_example("mark-false 3dbcaeb721a1fc12"))
def mark_alerts_false(
    names: AlertsArgument, note: NoteOption = "", config: ConfigOption = None, broker: BrokerOption = None
) -> None:
    """Acknowledge alerts as false alarms, suppress their recurrences, and exclude them from classifier training."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.acknowledge_alerts(reader, names, "false", note)
    )
    print(confirmation)


@app.command("silence", rich_help_panel=HELP_PANEL, epilog=format_example("silence engine-7 --for 8h"))
def silence_asset(
    asset: str,
    duration: Annotated[str, Option("--for", metavar="DURATION", help="Such as 90m, 8h or 14d; 0 ends a silence.")],
    unseen: UnseenOption = False,
    note: NoteOption = "",
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Stop an asset's alerts from paging for a duration. They are still published."""
    from offnominal.daemon.operations import actions

    seconds = parse_duration(duration)
    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.silence_asset(reader, asset, seconds, unseen, note)
    )
    print(confirmation)


@app.command("relearn", rich_help_panel=HELP_PANEL, epilog=format_example("relearn engine-7 --note 'core wash'"))
def relearn_baseline(
    asset: str,
    unseen: UnseenOption = False,
    note: NoteOption = "",
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Discard an asset's baseline and learn a new one, after maintenance."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.relearn_baseline(reader, asset, unseen, note)
    )
    print(confirmation)


@app.command("types", rich_help_panel=HELP_PANEL, epilog=format_example("types"))
def list_fault_types(as_json: JsonOption = False, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """List the fault types."""
    from offnominal.daemon.operations import queries

    rows = run_with_state_reader(config, broker, queries.list_fault_types)
    print_rows(rows, ["id", "name", "engine_type", "episodes", "marked_false", "last_seen", "signature"], as_json)


@app.command(
    "name-type", rich_help_panel=HELP_PANEL, epilog=format_example("name-type type-5e0c91aa 'HPT efficiency loss'")
)
def name_fault_type(fault_type: str, name: str, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """Name a fault type. Alerts then include the name, and the classifier is trained on it."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.name_fault_type(reader, fault_type, name.strip())
    )
    print(confirmation)


@app.command(
    "merge-types", rich_help_panel=HELP_PANEL, epilog=format_example("merge-types type-77d0b3c2 type-5e0c91aa")
)
def merge_fault_types(fault_type: str, into: str, config: ConfigOption = None, broker: BrokerOption = None) -> None:
    """Merge one fault type into another, permanently."""
    from offnominal.daemon.operations import actions

    confirmation = run_with_state_reader(
        config, broker, lambda reader: actions.merge_fault_types(reader, fault_type, into)
    )
    print(confirmation)
