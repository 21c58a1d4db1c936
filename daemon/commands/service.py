"""The commands that run the daemon, a broker and the demo, create topics, and send data."""

import math
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from offnominal.daemon.commands.compute import compute_reproducibly
from offnominal.daemon.commands.kafka_access import run_with_clients
from offnominal.daemon.commands.options import (
    MAX_PORT,
    ArrayOption,
    BrokerOption,
    ClassifierOption,
    ConfigOption,
    JsonOption,
    SetupOption,
    add_table_options,
    format_example,
)
from offnominal.daemon.commands.output import print_lines, print_mapping
from offnominal.daemon.table_options import TableOptions
from offnominal.models.errors import InvalidInputError

app = Typer()
HELP_PANEL = "Running"
MAX_PARTITION_COUNT = 10_000
SCAN_SUFFIXES = (".npy", ".npz", ".mat", ".nde")


def parse_speed(text: str) -> float:
    """Return the factor in `text`, the value of `--speed`: a positive number, or `max` for infinity."""
    if text == "max":
        return math.inf
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InvalidInputError(f"--speed is {text!r}; expected a number above 0, or max")


@app.command("demo", rich_help_panel=HELP_PANEL, epilog=format_example("demo --seconds 60"))
@compute_reproducibly()
def run_demo(
    seconds: Annotated[float | None, Option(min=0, help="Stop after streaming for this long.")] = None,
) -> None:
    """Stream a simulated fleet and a tube scan through a real broker, and print the alerts."""
    from offnominal.daemon.demo import runner

    runner.run_demo(seconds)


@app.command("broker", rich_help_panel=HELP_PANEL, epilog=format_example("broker --port 9092"))
def run_broker(
    port: Annotated[int, Option(min=1, max=MAX_PORT, help="The port for Kafka clients.")] = 9092,
    data_directory: Annotated[
        Path | None,
        Option("--data", metavar="DIR", help="For the broker's files.", show_default="in the user's data directory"),
    ] = None,
) -> None:
    """Run a single-node Apache Kafka on loopback, until interrupted."""
    from offnominal.daemon.kafka.embedded_broker import run_in_foreground

    run_in_foreground(data_directory, port)


@app.command("run", rich_help_panel=HELP_PANEL, epilog=format_example("run --model fleet.model --broker kafka:9092"))
def run_daemon(
    config: ConfigOption = None,
    broker: BrokerOption = None,
    model: Annotated[Path | None, Option(help="The model file. Without one, only A-scans are read.")] = None,
    classifier: ClassifierOption = None,
    http_port: Annotated[int | None, Option(help="The port for metrics and probes.", show_default="9464")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.", show_default="auto")] = None,
) -> None:
    """Run the daemon, until SIGTERM or SIGINT."""
    from offnominal.daemon.settings import load_settings

    settings = load_settings(
        config, broker=broker, model=model, classifier=classifier, http_port=http_port, device=device
    )
    # This import takes seconds, so invalid settings are reported before it.
    from offnominal.daemon import app as daemon_app

    daemon_app.run_daemon(settings)


@app.command("topics", rich_help_panel=HELP_PANEL, epilog=format_example("topics --partitions 12"))
def create_topics(
    config: ConfigOption = None,
    broker: BrokerOption = None,
    partitions: Annotated[
        int, Option(min=1, max=MAX_PARTITION_COUNT, help="The partition count of each new multi-partition topic.")
    ] = 4,
) -> None:
    """Create the missing topics and correct the others, for a daemon whose ACLs do not allow that."""
    from offnominal.daemon.kafka.topics import create_all_topics

    partition_counts = run_with_clients(config, broker, lambda clients: create_all_topics(clients, partitions))
    name_width = max(map(len, partition_counts)) + 3
    for topic, partition_count in partition_counts.items():
        print(f"{topic:<{name_width}}{partition_count:>5} partitions")


@app.command(
    "send", rich_help_panel=HELP_PANEL, epilog=format_example("send flights.csv --model fleet.model --speed 10")
)
@add_table_options
def send_file(
    file: Path,
    broker: BrokerOption = None,
    model: Annotated[Path | None, Option(help="For a table: the model that defines its columns.")] = None,
    setup: SetupOption = None,
    speed: Annotated[str, Option(metavar="X|max", help="The replay speed, as a multiple of real time.")] = "max",
    record_format: Annotated[
        Literal["json", "arrow"], Option("--format", help="For a table: one frame in a JSON record, or many in Arrow.")
    ] = "json",
    config: ConfigOption = None,
    array_name: ArrayOption = None,
    *,
    table_options: TableOptions,
) -> None:
    """Send a table's frames, or a scan's A-scans, to Kafka."""
    from offnominal.agents.topics import Topic
    from offnominal.daemon.kafka.file_producer import encode_block_records, encode_frame_records, send_records
    from offnominal.daemon.kafka.resource_names import ResourceNames
    from offnominal.daemon.settings import load_settings

    settings = load_settings(config, broker=broker, model=model)
    speed_factor = parse_speed(speed)
    if model and setup:
        raise InvalidInputError("give --model for a table or --setup for a scan, not both")
    is_scan = setup or file.suffix.lower() in SCAN_SUFFIXES
    if record_format == "arrow" and (is_scan or speed_factor < math.inf):
        raise InvalidInputError("--format arrow uploads a whole table; it cannot be used with a scan or with --speed")
    if is_scan:
        from offnominal.daemon.ultrasonics.scans import read_scan

        topic = Topic.ASCANS
        records = encode_block_records(read_scan(file, setup, array_name).blocks())
    elif settings.model:
        from offnominal.daemon.engines.model_file import load_model
        from offnominal.daemon.tables import FrameReader, Table, read_batches
        from offnominal.daemon.tables.frame_reader import format_status_words

        columns = load_model(settings.model).columns
        table_options["timezone"] = table_options.get("timezone") or settings.timezone
        tables = [Table(file, **table_options)]
        reader = FrameReader(columns)
        for _ in reader.read_batches(tables):
            pass  # A validation pass, so that no row is sent from a table that has an invalid one.
        if reader.status_word_counts:
            print_lines([format_status_words(reader.status_word_counts)])
        topic = Topic.FRAMES
        batches = read_batches(tables, columns)
        if record_format == "arrow":
            from offnominal.daemon.kafka.arrow_encoding import encode_arrow_records

            encoded_batches = (encode_arrow_records(frames, columns) for frames, _ in batches)
        else:
            encoded_batches = (encode_frame_records(frames, columns, settings.time_format) for frames, _ in batches)
        records = chain.from_iterable(encoded_batches)
    else:
        raise InvalidInputError("give --model to send a table, or --setup to send a scan")
    record_count = run_with_clients(config, broker, lambda clients: send_records(clients, topic, records, speed_factor))
    names = ResourceNames.from_settings(settings)
    print(f"Sent {record_count:,} records to {names.get_topic(topic)}")


@app.command("settings", rich_help_panel=HELP_PANEL, epilog=format_example("settings --config offnominal.toml"))
def print_settings(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Print the settings in effect, with secrets masked."""
    from offnominal.daemon.settings import load_settings

    print_mapping(load_settings(config).model_dump(mode="json"), "setting", as_json)
