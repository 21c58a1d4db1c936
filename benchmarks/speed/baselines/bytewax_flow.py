"""Bytewax with large batches and recovery on. The last argument keys its state: by `key`, or by `partition`."""

import sys
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

import cpu_timer
from bytewax import operators
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from offnominal.agents.json_codec import encode_json

get_state_key = attrgetter(sys.argv[5])


class MonitorLogic(operators.StatefulBatchLogic):
    def __init__(self, chunks):
        self._handler = cpu_timer.create_handler()
        self._chunks = chunks or {}
        self._handler.restore(self._chunks)

    def on_batch(self, records):
        output = self._handler.handle(records)
        cpu_timer.count_frames(len(records))
        messages = [
            KafkaSinkMessage(record.key, encode_json(record.value), f"baseline-{record.topic.name}")
            for record in output.records
        ]
        return messages, self.RETAIN

    def snapshot(self):
        self._chunks = self._chunks | self._handler.snapshot().chunks
        return self._chunks


flow = Dataflow("baseline")
records = operators.input(
    "in", flow, KafkaSource([cpu_timer.BROKER], [cpu_timer.TOPIC], batch_size=cpu_timer.BATCH_SIZE)
)
keyed = operators.flat_map_batch(
    "key", records, lambda batch: [(str(get_state_key(record)), record) for record in batch]
)
messages = operators.key_rm("unkey", operators.stateful_batch("score", keyed, MonitorLogic))
operators.output("out", messages, KafkaSink([cpu_timer.BROKER], None))
init_db_dir(Path(), 1)
recovery = RecoveryConfig(Path(), backup_interval=timedelta(0))
cli_main(flow, epoch_interval=timedelta(seconds=cpu_timer.CHECKPOINT_SECONDS), recovery_config=recovery)
