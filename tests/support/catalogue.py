"""Builders of episodes with chosen signatures, and a consumer of the catalogue's output."""

from itertools import count

import numpy as np

from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.agents.engines.exemplars import EpisodeSample, Exemplar, encode_episode_message
from offnominal.agents.json_codec import encode_json
from offnominal.agents.timestamps import format_timestamp
from offnominal.agents.topics import Topic
from offnominal.daemon.demo import engines
from tests.support.alerts import build_alert
from tests.support.factories import Record

# Each signal's deviation, in percent of its typical reading.
EROSION, FOULING = (np.array(percentages) for percentages in engines.FAULTS.values())
_CLOCK = count()


def build_test_exemplar(model, episode_id, percentages, frames=64, state="updated", kind="component", without=None):
    """Return an exemplar of asset `engine-<episode_id>`, later than all before it, that lacks the signal `without`."""
    typical = dict(zip(model.columns.signals, model.detector.typical.tolist(), strict=True))
    signature = {
        signal: typical[signal] * percentage / 100
        for signal, percentage in zip(typical, percentages, strict=True)
        if signal != without
    }
    time = next(_CLOCK)
    alert = build_alert(
        episode_id, state, time=time, onset=format_timestamp(time), kind=kind, summary="Fault", signal="egt_k"
    )
    return Exemplar(alert, frames, signature, typical, announced=False)


def build_samples(model, episode_id, percentages, sample_count):
    """Return samples, one per second, whose deviations are all `percentages`."""
    deviations = build_test_exemplar(model, episode_id, percentages).signature
    return [EpisodeSample(episode_id, f"engine-{episode_id}", seconds, deviations) for seconds in range(sample_count)]


def build_episode_record(message):
    return Record(encode_json(encode_episode_message(message)))


class CatalogueRecorder:
    """Drives a `CatalogueHandler`, and keeps the latest alert of each episode and the compacted fault-types topic."""

    def __init__(self, model, classifier=None):
        self.model = model
        self.classifier = classifier
        self.handler = CatalogueHandler(model, classifier)
        self.alerts = {}
        self.fault_types = {}
        self.chunks = {}

    def add_episode(self, episode_id, percentages, **options):
        """Send an exemplar from `build_test_exemplar`, and return the episode's fault type."""
        self.send_messages([build_test_exemplar(self.model, episode_id, percentages, **options)])
        return self.get_type(episode_id)

    def send_messages(self, messages):
        self._record_output(self.handler.handle([build_episode_record(message) for message in messages]))

    def apply_command(self, command):
        self._record_output(self.handler.apply_command(command))

    def get_type(self, episode_id):
        return self.alerts[episode_id].fault_type if episode_id in self.alerts else None

    def restart_handler(self, model=None):
        """Replace the handler by one that is restored from its checkpoint, optionally with another `model`."""
        self.model = model or self.model
        self.chunks = {key: data for key, data in (self.chunks | self.handler.snapshot().chunks).items() if data}
        self.handler = CatalogueHandler(self.model, self.classifier)
        self.handler.restore(self.chunks)

    def _record_output(self, output):
        assert not output.dead_letters
        for record in output.records:
            if record.topic == Topic.ALERTS:
                assert (record.value.state, record.value.source) == ("updated", "catalogue")
                self.alerts[record.value.id] = record.value
            elif record.value is None:
                self.fault_types.pop(record.key, None)
            else:
                self.fault_types[record.key] = record.value
