"""The names that `import offnominal` exports, and the examples of docs/python-api.md."""

import inspect
import io
import re
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pytest
import torch
import typer
from polars.testing import assert_frame_equal

import offnominal
from offnominal.daemon.cli import app
from offnominal.daemon.demo import tube
from offnominal.daemon.demo.engines import COLUMNS, Fault, simulate_fleet
from offnominal.daemon.engines import training_runner
from offnominal.daemon.engines.pipeline import EnginePipeline
from offnominal.dataframes import build_alert_table
from tests.support.alerts import build_alert
from tests.support.factories import build_table

START = 1_800_000_000
PAGE = Path(__file__).parents[2] / "docs" / "python-api.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
TRAINING_EXAMPLE = 'offnominal.save_model(model, "fleet.model")'
EXPECTED_OUTPUTS = {  # by a fragment of the example's source
    "run_backtest(": r".*fault_type\n0 +known-0 +critical +type-\w+\n",
    "StreamingMonitor(": r"firing .*\nfiring type-\w+ Critical fault on known-0: [^\n]*\n",
    "inspect_scan(": r"shape: \(1, 3\)\n.*",
    'time="tiem"': r"history.csv: .*did you mean 'time'\?\n",
    "FleetMonitor(model)": r"firing Fault on known-0: .*",
    "Inspection(scan.header": r"Flaw in tube[^\n]*\n",
}


def run_example(fragment):
    """Execute the one example that contains `fragment`, and return what it prints."""
    (source,) = [example for example in EXAMPLES if fragment in example]
    with redirect_stdout(io.StringIO()) as output:
        exec(source, {})
    return output.getvalue()


def build_history():
    frames = simulate_fleet(["a"], START, 400, 0, {})
    return build_table(frames, COLUMNS).rename({"altitude_m": "alt"})


def run_stream(model, table, batch_rows):
    monitor = offnominal.StreamingMonitor(model)
    return monitor, [monitor.process_batch(batch) for batch in table.iter_slices(batch_rows)]


@pytest.fixture(scope="module")
def flights():
    faults = {"known-0": Fault("turbine erosion", 100, 300)}
    return build_table(simulate_fleet(["known-0", "known-1"], START, 300, 2, faults), COLUMNS)


@pytest.fixture(scope="module")
def backtest(model, flights):
    return offnominal.run_backtest(model, flights)


@pytest.fixture
def example_files(tmp_path, monkeypatch, model, flights):
    """Change to a directory that has the input files of the examples."""
    monkeypatch.chdir(tmp_path)
    offnominal.save_model(model, "fleet.model")
    flights.write_csv("flights.csv")
    build_history().write_csv("history.csv")


@pytest.fixture(scope="module")
def training_example(tmp_path_factory):
    """The directory in which the training example ran, its output, and the call that it made to `train_model`."""
    directory = tmp_path_factory.mktemp("training")
    train_model = training_runner.train_model
    call = {}

    def record_call(*arguments):
        call.update(arguments=arguments, result=train_model(*arguments))
        return call["result"]

    with chdir(directory), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(training_runner, "train_model", record_call)
        build_history().write_csv("history.csv")
        return directory, run_example(TRAINING_EXAMPLE), call


@pytest.fixture
def replay_training(training_example, monkeypatch):
    """Replace the slow fit by a stub that asserts the example's inputs and returns the example's result."""
    directory, _, call = training_example

    def replay_call(*arguments):
        np.testing.assert_equal(arguments[:-1], call["arguments"][:-1])  # the last is the progress callback
        return call["result"]

    monkeypatch.setattr(training_runner, "train_model", replay_call)
    monkeypatch.chdir(directory)


def test_import_loads_no_heavy_library():
    code = "import sys, offnominal; offnominal.__version__; dir(offnominal); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "polars", "numpy", "pandas"} & set(modules)


@pytest.mark.parametrize("name", offnominal.__all__)
def test_export_resolves(name):
    assert name in dir(offnominal)
    assert getattr(offnominal, name)


def test_unknown_name_raises_attribute_error():
    assert not hasattr(offnominal, "train")


def test_version_is_that_of_the_distribution():
    assert offnominal.__version__ == version("offnominal")


@pytest.mark.parametrize(
    ("command", "function_name"), [("train", "train_model"), ("backtest", "run_backtest"), ("inspect", "inspect_scan")]
)
def test_options_have_the_defaults_of_the_command(command, function_name):
    parameters = inspect.signature(getattr(offnominal, function_name)).parameters
    for option in typer.main.get_command(app).commands[command].params:
        if not option.required:
            name = option.opts[0].removeprefix("--").replace("-", "_")
            is_table_option = "table_options" in parameters and name in offnominal.TableOptions.__optional_keys__
            default = None if is_table_option else parameters[name].default
            assert (default or None) == (option.default or None), name


def test_every_example_is_tested():
    assert len(EXAMPLES) == len([TRAINING_EXAMPLE, *EXPECTED_OUTPUTS])


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("fragment", EXPECTED_OUTPUTS)
def test_example_prints_expected_output(fragment):
    if "tube" in next(example for example in EXAMPLES if fragment in example):
        scan, _ = tube.simulate_scan("tube", 24, [tube.Notch(10, 200, 4, 10, 150)], 0, seed=0)
        np.save("tube.npy", scan.ascans)
        Path("rig.json").write_text(tube.SETUP.model_dump_json())
    output = run_example(fragment)
    assert re.fullmatch(EXPECTED_OUTPUTS[fragment], output, re.DOTALL), output


def test_training_example_saves_a_model_and_prints_its_report(training_example):
    directory, output, _ = training_example
    assert offnominal.load_model(directory / "fleet.model").columns.conditions == ["alt", "mach", "lever"]
    assert output.startswith("Learned from 400 healthy")


@pytest.mark.usefixtures("replay_training")
def test_train_command_gives_the_model_and_report_of_the_api(training_example, run_cli):
    _, output, _ = training_example
    command = "train history.csv --out cli.model --time time --asset engine --conditions alt,mach,lever"
    result = run_cli(*command.split())
    assert result.exit_code == 0
    assert Path("cli.model").read_bytes() == Path("fleet.model").read_bytes()
    assert Path("cli.model.quality.txt").read_text() == output


@pytest.mark.usefixtures("replay_training")
@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_dataframe_trains_like_its_file(convert):
    trained = offnominal.train_model(convert(build_history()), time="time", asset="engine", conditions="alt,mach,lever")
    assert trained.model.version == offnominal.load_model("fleet.model").version


@pytest.mark.usefixtures("example_files")
def test_backtest_writes_the_files_of_the_command(run_cli):
    result = offnominal.run_backtest("fleet.model", "flights.csv", output_directory="api")
    assert run_cli("backtest", "fleet.model", "flights.csv", "--out", "cli").stdout.startswith(result.summary)
    files = {name: {path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("api", "cli")}
    assert files["api"] == files["cli"]

    expected_scores = pl.read_csv("cli/frames.csv", schema_overrides={"score": pl.Float32})
    scores = result.scores.with_columns(pl.col("time").dt.epoch("s"), pl.col("alerting").cast(int))
    assert_frame_equal(scores.select(expected_scores.columns), expected_scores, check_exact=True)
    expected_alerts = map(orjson.loads, files["cli"]["alerts.jsonl"].splitlines())
    assert result.alerts["summary"].to_list() == [alert["summary"] for alert in expected_alerts]


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda table: table.to_pandas(), id="pandas"),
        pytest.param(lambda table: list(table.iter_slices(250)), id="list"),
        pytest.param(lambda table: table.to_pandas().assign(time=pd.to_datetime(table["time"], unit="s")), id="dates"),
    ],
)
def test_input_type_does_not_change_backtest(model, flights, backtest, convert):
    result = offnominal.run_backtest(model, convert(flights))
    assert_frame_equal(result.alerts, backtest.alerts, check_exact=True)
    assert_frame_equal(result.scores, backtest.scores, check_exact=True)


def test_episode_has_its_fault_type(backtest):
    (fault_type,) = backtest.fault_types["id"]
    assert backtest.episodes.select("asset", "fault_type", "onset").rows() == [
        ("known-0", fault_type, datetime.fromtimestamp(START + 100, UTC))
    ]


@pytest.mark.parametrize("name", ["alerts", "episodes", "fault_types", "scores"])
def test_result_converts_to_pandas(backtest, name):
    table = getattr(backtest, name)
    assert table.to_pandas().shape == table.shape


@pytest.mark.parametrize("name", ["alerts", "episodes", "fault_types"])
def test_empty_result_keeps_its_schema(model, flights, backtest, name):
    assert_frame_equal(getattr(offnominal.run_backtest(model, flights.head(20)), name), getattr(backtest, name).clear())


def test_alert_table_has_the_most_probable_class():
    alert = build_alert(details={"classes": {"erosion": 0.9, "fouling": 0.1}, "novelty": 2.5})
    assert build_alert_table([alert]).select("fault_class", "novelty").rows() == [("erosion", 2.5)]


@pytest.mark.parametrize("time_column", ["time", None])
@pytest.mark.parametrize("batch_rows", [23, 600])
def test_stream_equals_backtest_for_any_batch_size(model, flights, time_column, batch_rows):
    model = replace(model, columns=replace(model.columns, time=time_column))
    expected = offnominal.run_backtest(model, flights)
    monitor, results = run_stream(model, flights, batch_rows)
    assert expected.alerts["fault_type"].count()
    assert_frame_equal(pl.concat(result.alerts for result in results), expected.alerts, check_exact=True)
    assert_frame_equal(
        pl.concat(result.scores for result in results), expected.scores.drop("segment"), check_exact=True
    )
    assert_frame_equal(monitor.episodes, expected.episodes, check_exact=True)
    assert_frame_equal(monitor.fault_types, expected.fault_types, check_exact=True)


def test_empty_batch_gives_empty_result(model, flights):
    assert offnominal.StreamingMonitor(model).process_batch(flights.clear()).scores.is_empty()


def test_invalid_batch_leaves_the_monitor_unchanged(model, flights, backtest):
    monitor = offnominal.StreamingMonitor(model)
    with pytest.raises(offnominal.InputFileError, match="egt_k"):
        monitor.process_batch(flights.drop("egt_k"))
    assert_frame_equal(monitor.process_batch(flights).alerts, backtest.alerts)


def test_skipped_rows_have_a_status(model, flights):
    monitor, _ = run_stream(model, flights.head(4), batch_rows=4)
    assert monitor.process_batch(flights[[0, 2, 4]]).scores["status"].to_list() == ["repeated", "repeated", "scored"]


@pytest.mark.parametrize(
    "call", [offnominal.run_backtest, lambda model, data: offnominal.StreamingMonitor(model).process_batch(data)]
)
def test_compute_settings_apply_only_during_a_call(model, flights, monkeypatch, call):
    process_frames = EnginePipeline.process_frames
    observed_settings = []

    def record_setting(pipeline, frames):
        observed_settings.append(torch.backends.cudnn.deterministic)
        return process_frames(pipeline, frames)

    monkeypatch.setattr(EnginePipeline, "process_frames", record_setting)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    call(model, flights.head(4))
    assert observed_settings == [True]
    assert not torch.backends.cudnn.deterministic


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "model has type NoneType"),
        ({"data": []}, "data is an empty sequence"),
        ({"data": np.zeros((2, 2))}, "type ndarray"),
        ({"classifier": 1}, "classifier has type int"),
        ({"decimal": "."}, "decimal is '.'"),
        ({"time_format": "fortnights"}, "--time-format"),
    ],
)
def test_invalid_backtest_argument_is_named(model, flights, arguments, message):
    with pytest.raises(offnominal.InvalidInputError, match=message):
        offnominal.run_backtest(**({"model": model, "data": flights} | arguments))


def test_unknown_device_is_rejected_even_for_a_loaded_model(model):
    with pytest.raises(offnominal.ConfigurationError, match="'tpu'"):
        offnominal.StreamingMonitor(model, device="tpu")
