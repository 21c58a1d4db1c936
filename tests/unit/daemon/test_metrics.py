from types import SimpleNamespace

import pytest

from offnominal.agents.alert import AlertKind
from offnominal.agents.handler import DeadLetter, GaugeSample, HandlerOutput, OutputRecord
from offnominal.agents.topics import Topic
from offnominal.daemon.metrics import DiscontinuityCause, Metrics
from offnominal.models.errors import DeadLetterReason
from tests.support.factories import Record


def get_value(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"offnominal_{name}", labels)


@pytest.mark.parametrize(
    ("name", "label", "values", "other_labels"),
    [
        ("alerts_fired_total", "kind", AlertKind, {}),
        ("dead_letters_total", "reason", DeadLetterReason, {"topic": Topic.FRAMES}),
        ("discontinuities_total", "cause", DiscontinuityCause, {"topic": Topic.FRAMES}),
    ],
)
def test_counter_starts_at_zero_for_every_label_value(name, label, values, other_labels):
    metrics = Metrics(list)
    assert {get_value(metrics, name, **{label: value}, **other_labels) for value in values} == {0}


def test_gauge_samples_of_several_partitions_are_summed():
    metrics = Metrics(lambda: [GaugeSample("lag_records", (Topic.FRAMES,), lag) for lag in (3, 4)])
    assert get_value(metrics, "lag_records", topic=Topic.FRAMES) == 7


def test_only_firing_messages_count_as_fired_alerts():
    metrics = Metrics(list)
    alerts = [SimpleNamespace(state=state, kind="sensor") for state in ("firing", "updated", "resolved")]
    metrics.count_output(Topic.FRAMES, HandlerOutput([OutputRecord(Topic.ALERTS, "asset", alert) for alert in alerts]))
    assert get_value(metrics, "alerts_fired_total", kind="sensor") == 1
    assert get_value(metrics, "messages_total", topic=Topic.ALERTS) == 3


def test_dead_letters_are_logged_once_for_each_reason(caplog):
    metrics = Metrics(list)
    reasons = [DeadLetterReason.LATE, DeadLetterReason.LATE, DeadLetterReason.EMPTY]
    output = HandlerOutput(dead_letters=[DeadLetter(Record(b""), reason, "detail") for reason in reasons])
    metrics.count_output(Topic.FRAMES, output)
    metrics.count_output(Topic.FRAMES, output)
    assert len(caplog.records) == 2
    assert get_value(metrics, "dead_letters_total", topic=Topic.FRAMES, reason="late") == 4
