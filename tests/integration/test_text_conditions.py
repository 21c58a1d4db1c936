"""A model with a text condition, whose eight labels have effects that are unrelated to their order."""

import numpy as np
import orjson
import polars as pl
import pytest

import offnominal
from offnominal.agents.engines.parsing import FrameParser
from offnominal.daemon.kafka.file_producer import encode_frame_records
from offnominal.daemon.tables import open_table, read_frames
from tests.support.factories import Record

LABELS = np.array(["Blend", "Clean", "Drain", "Fill", "Flush", "Heat", "Mix", "Rinse"])
PRESSURE_OFFSETS = np.array([0, -0.8, 0.5, -0.4, 0.3, -0.9, 0.9, 0])
IS_CHANGED = pl.int_range(pl.len()).is_between(200, 249)


def simulate_pump(row_count, seed):
    random = np.random.default_rng(seed)
    index = np.arange(row_count)
    mode = index // 7 % len(LABELS)
    speed = 1 + 0.1 * np.sin(index / 37)
    readings = {"flow": 80 * speed, "pressure": 6 * speed**2 + PRESSURE_OFFSETS[mode], "current": 30 * speed**3}
    noisy = {name: values * random.normal(1, 0.005, row_count) for name, values in readings.items()}
    return pl.DataFrame({"t": 60 * (seed * 10_000 + index), "speed": speed, "mode": LABELS[mode], **noisy})


RUN = simulate_pump(400, seed=2)
UNSEEN_RUN = RUN.with_columns(mode=pl.when(IS_CHANGED).then(pl.lit("Purge")).otherwise("mode"))


@pytest.fixture(scope="module")
def pump_model():
    return offnominal.train_model(simulate_pump(1500, seed=1), time="t", conditions="speed,mode", device="cpu").model


def test_fault_smaller_than_the_effects_of_the_labels_is_the_only_episode(pump_model):
    faulty_run = RUN.with_columns(pl.col("pressure") + 0.35 * IS_CHANGED, pl.col("mode").str.to_uppercase())
    (onset,) = offnominal.run_backtest(pump_model, faulty_run).episodes["onset"]
    assert RUN["t"][200] <= onset.timestamp() <= RUN["t"][210]


def test_unseen_label_is_outside_the_envelope_and_no_fault(pump_model):
    result = offnominal.run_backtest(pump_model, UNSEEN_RUN)
    assert set(result.scores.filter(IS_CHANGED)["state"]) == {"outside"}
    assert result.episodes.is_empty()
    assert "mode has a value with which no asset ran in training" in result.summary


def test_sent_records_have_labels_and_give_the_frames_of_the_table(pump_model):
    frames = read_frames([open_table(UNSEEN_RUN)], pump_model.columns)
    records = [Record(record.value) for record in encode_frame_records(frames, pump_model.columns)]
    assert orjson.loads(records[0].value)["mode"] == "blend"
    np.testing.assert_array_equal(FrameParser(pump_model.columns).parse(records).frames.values, frames.values)
