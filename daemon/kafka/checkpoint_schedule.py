"""When each assigned partition is checkpointed."""

from collections.abc import Collection

from aiokafka import TopicPartition


class CheckpointSchedule:
    """A timer marks partitions as due, and the poll loop checkpoints them between two fetches.

    The first deadlines are spread over `interval_seconds` from `now`, so that no fetch waits for all checkpoints.
    """

    def __init__(self, partitions: Collection[TopicPartition], interval_seconds: float, now: float) -> None:
        self._interval_seconds = interval_seconds
        self._deadlines = {
            partition: now + interval_seconds * number / len(partitions)
            for number, partition in enumerate(partitions, start=1)
        }
        self._due_partitions: set[TopicPartition] = set()

    def mark_due_partitions(self, now: float) -> None:
        """Mark each partition whose deadline has passed at the monotonic time `now`, and set its next deadline."""
        for partition, deadline in self._deadlines.items():
            if now >= deadline:
                self._due_partitions.add(partition)
                self._deadlines[partition] = now + self._interval_seconds

    def pop_due_partitions(self) -> set[TopicPartition]:
        """Return the marked partitions, and clear the marks."""
        due_partitions = self._due_partitions
        self._due_partitions = set()
        return due_partitions
