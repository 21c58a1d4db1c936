from offnominal.daemon.kafka.checkpoint_schedule import CheckpointSchedule


def test_checkpoints_are_staggered_over_the_interval():
    schedule = CheckpointSchedule(["a", "b", "c"], interval_seconds=30, now=0)
    due_partitions = {}
    for now in range(61):
        schedule.mark_due_partitions(now)
        due_partitions[now] = schedule.pop_due_partitions()
    expected = {10: {"a"}, 20: {"b"}, 30: {"c"}, 40: {"a"}, 50: {"b"}, 60: {"c"}}
    assert {now: partitions for now, partitions in due_partitions.items() if partitions} == expected


def test_marks_accumulate_until_popped():
    schedule = CheckpointSchedule(["a", "b", "c"], interval_seconds=30, now=0)
    schedule.mark_due_partitions(10)
    schedule.mark_due_partitions(20)
    assert schedule.pop_due_partitions() == {"a", "b"}


def test_missed_intervals_give_one_checkpoint():
    schedule = CheckpointSchedule(["a"], interval_seconds=30, now=0)
    schedule.mark_due_partitions(1000)
    assert schedule.pop_due_partitions() == {"a"}
    schedule.mark_due_partitions(1001)
    assert schedule.pop_due_partitions() == set()
