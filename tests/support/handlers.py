"""A partition handler that records how it is called."""

from offnominal.agents.handler import HandlerOutput, OutputRecord, PartitionHandler
from offnominal.agents.topics import Topic


class RecordingHandler(PartitionHandler):
    """Outputs one score, whose value is the offset, for each record."""

    def __init__(self):
        self.calls = []

    def handle(self, records):
        offsets = [record.offset for record in records]
        self.calls.append(("handle", offsets))
        return HandlerOutput([OutputRecord(Topic.SCORES, "asset", offset) for offset in offsets])

    def snapshot(self):
        self.calls.append(("snapshot",))
        return HandlerOutput(chunks={"state": b"snapshot"})

    def restore(self, chunks):
        self.calls.append(("restore", chunks))

    def skip_replay(self):
        self.calls.append(("skip_replay",))

    def expire(self, now):
        self.calls.append(("expire", now))
        return HandlerOutput([OutputRecord(Topic.ALERTS, "asset", "expired")])

    def apply_command(self, command):
        self.calls.append(("apply_command", command))
        return HandlerOutput([OutputRecord(Topic.ALERTS, "asset", command)])
