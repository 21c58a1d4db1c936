"""Quix Streams at its fastest. Only a sink gets batches, so the state is the sink's, written at each checkpoint.

Its delivery is at least once, which costs less than exactly once.
"""

import uuid
from collections import defaultdict
from itertools import batched

import cpu_timer
from quixstreams import Application
from quixstreams.sinks import BatchingSink

from offnominal.agents.json_codec import encode_json


class MonitorSink(BatchingSink):
    def __init__(self, producer):
        super().__init__()
        self._producer = producer
        self._handlers = defaultdict(cpu_timer.create_handler)

    def write(self, batch):
        handler = self._handlers[batch.partition]
        for records in batched(batch, cpu_timer.BATCH_SIZE, strict=False):
            for message in handler.handle(records).records:
                self._producer.produce(f"baseline-{message.topic.name}", encode_json(message.value), message.key)
        for key, chunk in handler.snapshot().chunks.items():
            self._producer.produce("baseline-state", chunk, f"{batch.partition}/{key}")

    def flush(self):
        frame_count = sum(batch.size for batch in self._batches.values())
        super().flush()
        self._producer.flush()
        cpu_timer.count_frames(frame_count)


app = Application(cpu_timer.BROKER, consumer_group=uuid.uuid4().hex, auto_offset_reset="earliest", commit_every=65_536)
for name in ("SCORES", "ALERTS", "EPISODES", "state"):
    app.topic(f"baseline-{name}")
app.dataframe(app.topic(cpu_timer.TOPIC, value_deserializer="bytes")).sink(MonitorSink(app.get_producer()))
app.run()
