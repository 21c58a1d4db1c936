"""Each user error gives one line that names its cause, and the documented exit code."""

import socket
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from aiokafka import AIOKafkaProducer, errors

from offnominal.agents.serialization import StorageFormat
from offnominal.daemon.kafka import embedded_broker

INVALID_INPUT_CASES = {
    "train absent.csv --out m": "absent.csv: No such file",
    "train live.csv --out m --time tiem": "did you mean 'time'",
    "train live.csv --out m --time time": "give --asset",
    "train live.csv --out m --time time --conditions time": "two roles",
    "train live.csv --out m --healthy mach": "line 2: '0.27",
    "train live.csv --out live.csv": "input files",
    "train live.csv --out .": "is a directory",
    "train live.csv --out m --device tpu": "no device 'tpu'",
    "train short.csv --out m": "needs 200 healthy rows",
    "train empty.csv --out m": "empty.csv",
    "train model --out m": "not a readable table",
    "backtest live.csv live.csv --out o": "not an offnominal model",
    "backtest newer live.csv --out o": "format 99 is newer",
    "backtest older live.csv --out o": "format 1 is older than this release reads (2); train the model again",
    "backtest model short.csv --out o": "no column 'engine'",
    "backtest model typo.csv --out o": "line 3: '1x",
    "backtest model reversed.csv --out o": "oldest first",
    "backtest model live.csv --classifier model --out o": "not the classifier",
    "train-classifier model live.csv --out c": "live.csv, line 1: not a message",
    "train-classifier model empty.csv --out c": "needs 2 episodes",
    "inspect live.csv --out o": "not a whole .npy",
    "inspect scan.npy --out o": "--setup",
    "inspect scan.npy --setup setup.json --out o": "sample_rate_hz",
    "send live.csv": "--model",
    "send live.csv --model model --speed 0": "--speed",
    "silence a --for soon": "--for",
    "run --config typo.toml": "'brokr'; did you mean broker?",
    "run --config live.csv": "not TOML",
    "run --config absent.toml": "absent.toml: No such file",
}
INVALID_USAGE_CASES = {
    "train live.csv --out m --seed x": "--seed",
    "train live.csv": "--out",
    "run --modle model": "--modle",
    "trian": "trian",
}


@pytest.fixture
def invalid_files():
    Path("short.csv").write_text("a,b\n1,2\n")
    Path("empty.csv").write_text("")
    Path("setup.json").write_text("{}")
    Path("typo.toml").write_text('brokr = "x"')
    Path("typo.csv").write_text(Path("live.csv").read_text().replace("007,", "007,1x", 1))
    Path("newer").write_bytes(StorageFormat("model", version=99).serialize({}))
    Path("older").write_bytes(StorageFormat("model", version=1).serialize({}))
    pl.read_csv("live.csv").reverse().write_csv("reversed.csv")
    np.save("scan.npy", np.zeros((10, 64), np.int8))


@pytest.fixture
def refusing_address():
    """A loopback address that this test holds, and that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*bound_socket.getsockname())


@pytest.fixture
def run_broker_command(run_cli, monkeypatch):
    """A function that runs `offnominal broker` on a free port, without replacing this process's signal handlers."""
    monkeypatch.setattr(embedded_broker, "interrupt_on_termination", lambda: None)

    def run_with_options(data_directory="kafka", port=None):
        return run_cli("broker", "--data", data_directory, "--port", port or embedded_broker.find_free_port())

    return run_with_options


def assert_failure(result, expected_exit_code, expected_text):
    assert expected_text in result.stderr
    assert result.stderr.count("\n") == 1
    assert result.exit_code == expected_exit_code


@pytest.mark.usefixtures("invalid_files")
@pytest.mark.parametrize("command_line", INVALID_INPUT_CASES)
def test_invalid_input_exits_with_1(run_cli, command_line):
    assert_failure(run_cli(*command_line.split()), 1, INVALID_INPUT_CASES[command_line])


@pytest.mark.parametrize("command_line", INVALID_USAGE_CASES)
def test_invalid_usage_exits_with_2(run_cli, command_line):
    assert_failure(run_cli(*command_line.split()), 2, INVALID_USAGE_CASES[command_line])


@pytest.mark.parametrize("command_line", ["send live.csv --model model", "alerts", "topics", "watch"])
def test_unreachable_broker_exits_with_3(run_cli, refusing_address, command_line):
    assert_failure(run_cli(*command_line.split(), "--broker", refusing_address), 3, "cannot reach a Kafka broker")


@pytest.mark.parametrize(
    ("error", "expected_exit_code", "expected_text"),
    [
        (errors.KafkaConnectionError("connection lost"), 3, "connection lost"),
        (TimeoutError(), 3, "TimeoutError"),
        (errors.TopicAuthorizationFailedError("offnominal.frames"), 1, "ACLs forbid"),
        (errors.MessageSizeTooLargeError(), 1, "max.message.bytes"),
    ],
)
def test_failure_during_send_has_the_exit_code_of_its_cause(
    run_cli, bootstrap_servers, monkeypatch, error, expected_exit_code, expected_text
):
    async def fail_to_send(*arguments, **options):
        raise error

    monkeypatch.setattr(AIOKafkaProducer, "send_batch", fail_to_send)
    result = run_cli("send", "live.csv", "--model", "model", "--broker", bootstrap_servers)
    assert_failure(result, expected_exit_code, expected_text)


def test_broker_data_directory_with_other_files_exits_with_1(run_broker_command):
    assert_failure(run_broker_command(data_directory="."), 1, "choose an empty directory")


def test_broker_port_in_use_exits_with_1(run_broker_command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        assert_failure(run_broker_command(port=port), 1, f"cannot listen on port {port}")


@pytest.mark.parametrize(
    ("script", "expected_text"),
    [
        (None, "is not executable"),
        ("echo out of memory; exit 1", "Kafka did not start: 'out of memory"),
        ("exec sleep 60", "timed out after 1 s"),
    ],
)
def test_broker_that_does_not_start_exits_with_3(run_broker_command, monkeypatch, tmp_path, script, expected_text):
    java_path = tmp_path / "java"
    if script:
        java_path.write_text(f"#!/bin/sh\n{script}\n")
        java_path.chmod(0o755)
    monkeypatch.setattr(embedded_broker, "JAVA", java_path)
    monkeypatch.setattr(embedded_broker, "fetch_kafka", list)
    monkeypatch.setattr(embedded_broker, "START_TIMEOUT_SECONDS", 1)
    assert_failure(run_broker_command(), 3, expected_text)


def test_broker_that_crashes_exits_with_3(run_broker_command, monkeypatch):
    monkeypatch.setattr(embedded_broker, "JAVA", "/bin/sh")
    monkeypatch.setattr(embedded_broker, "JVM_OPTIONS", ["-c", "exit 9"])
    monkeypatch.setattr(embedded_broker, "fetch_kafka", list)
    monkeypatch.setattr(embedded_broker, "_is_listening", lambda port: True)
    assert_failure(run_broker_command(), 3, "Kafka stopped with status 9")
