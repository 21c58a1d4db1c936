"""`offnominal compare` and `offnominal describe`."""

from dataclasses import replace
from pathlib import Path

import orjson

from offnominal.daemon.engines.model_file import save_model


def test_compare_lists_an_episode_that_only_one_model_detects(run_successfully, model):
    insensitive_detector = replace(model.detector, thresholds=model.detector.thresholds * 99)
    save_model(replace(model, detector=insensitive_detector), Path("insensitive"))
    comparison = orjson.loads(run_successfully("compare model insensitive live.csv --json"))
    (difference,) = comparison["differences"]
    assert difference["asset"] == "known-0"
    assert difference["current"] == "critical component"
    assert difference["candidate"] == "nothing"
    assert [totals["critical"] for totals in comparison["totals"]] == [1, 0]


def test_compare_finds_no_difference_between_identical_models(run_successfully):
    assert orjson.loads(run_successfully("compare model model live.csv --json"))["differences"] == []


def test_describe_prints_the_model_version(run_successfully, model):
    assert model.version in run_successfully("describe model")
