from offnominal.agents.catalogue.entries import CatalogueEntry
from offnominal.agents.catalogue.fault_types import compute_sensor_type_id, match_clusters_to_types
from offnominal.agents.engines.exemplars import Exemplar
from tests.support.alerts import build_alert

LATEST_SEQUENCE_NUMBER = 100


def build_entries(type_ids):
    """Return one entry per type ID, oldest first."""
    return [
        CatalogueEntry(Exemplar(build_alert(str(index))), index, type_id, type_assigned_at=index)
        for index, type_id in enumerate(type_ids)
    ]


def compute_type_ids(entries, labels, sequence_number=LATEST_SEQUENCE_NUMBER):
    assignments = dict(match_clusters_to_types(entries, labels, sequence_number))
    return [assignments[entry] for entry in entries]


def test_clusters_that_match_the_types_need_no_assignment():
    assert match_clusters_to_types(build_entries(["type-a", "type-a", "type-b"]), [7, 7, 3], 2) == []


def test_new_member_gets_the_id_of_its_cluster():
    assert compute_type_ids(build_entries(["type-a", None]), [0, 0]) == ["type-a", "type-a"]


def test_new_clusters_get_distinct_reproducible_ids():
    type_ids = compute_type_ids(build_entries([None, None]), [0, 1])
    assert len(set(type_ids)) == 2
    assert compute_type_ids(build_entries([None, None]), [5, 4]) == type_ids


def test_merge_keeps_the_id_with_the_most_members():
    assert compute_type_ids(build_entries(["type-a", "type-b", "type-b"]), [0, 0, 0]) == ["type-b"] * 3


def test_split_leaves_the_id_with_the_oldest_members():
    type_ids = compute_type_ids(build_entries(["type-a"] * 10), [0] * 3 + [1] * 7)
    assert [type_id == "type-a" for type_id in type_ids] == [True] * 3 + [False] * 7


def test_entry_that_has_just_moved_does_not_take_the_id_with_it():
    moved_type, other_type = compute_type_ids(build_entries(["type-a", "type-a"]), [0, 1], sequence_number=0)
    assert moved_type != other_type == "type-a"


def test_split_restores_a_former_id_to_only_one_cluster():
    entries = build_entries(["type-a"] * 3)
    for entry in entries[1:]:
        entry.former_type = "type-b"
    *kept_ids, new_id = compute_type_ids(entries, [0, 1, 2])
    assert kept_ids == ["type-a", "type-b"]
    assert new_id not in kept_ids


def test_cluster_never_gets_a_sensor_type_id():
    (type_id,) = compute_type_ids(build_entries([compute_sensor_type_id("default", "egt_k")]), [0])
    assert type_id.startswith("type-")


def test_sensor_type_id_depends_on_the_engine_type_and_the_signal():
    assert len({compute_sensor_type_id(engine_type, signal) for engine_type in "ab" for signal in "xy"}) == 4
