import pytest

from offnominal.agents.catalogue.entries import CatalogueEntry
from offnominal.agents.catalogue.messages import build_alert_update
from offnominal.agents.engines.exemplars import Exemplar
from tests.support.alerts import build_alert
from tests.support.catalogue import EROSION


def test_only_the_first_episode_of_a_type_is_marked_new(recorder):
    recorder.add_episode("a", EROSION)
    recorder.add_episode("b", 20 * EROSION)
    recorder.add_episode("c", -EROSION)
    assert [recorder.alerts[episode_id].details["new_type"] for episode_id in "abc"] == [True, False, True]
    assert recorder.alerts["b"].summary.endswith("The same fault as on engine-a")


def test_description_covers_all_episodes_of_the_type(recorder):
    type_id = recorder.add_episode("a", EROSION)
    recorder.add_episode("b", 20 * EROSION)
    description = recorder.fault_types[type_id]
    assert description["episodes"] == 2
    assert description["assets"] == ["engine-a", "engine-b"]
    assert description["first_seen"] == recorder.alerts["a"].onset
    assert description["last_seen"] == recorder.alerts["b"].time
    assert description["signature"]["egt_k"] > 0 > description["signature"]["core_rpm"]


@pytest.mark.parametrize(
    ("name", "episode_count", "assets", "expected"),
    [
        (None, 1, [], "Fault. The first of its type"),
        ("Erosion", 1, [], "Erosion. Fault. The first of its type"),
        (None, 2, [], "Fault. The same fault as on this asset"),
        (None, 4, ["x", "y", "z"], "Fault. The same fault as on x, y, z"),
        (None, 5, ["w", "x", "y", "z"], "Fault. The same fault as on w, x, y and more"),
    ],
)
def test_summary_names_the_other_assets(name, episode_count, assets, expected):
    entry = CatalogueEntry(Exemplar(build_alert("a", summary="Fault")), sequence_number=0)
    description = {"id": "type-1", "name": name, "episodes": episode_count, "assets": ["engine-a", *assets]}
    assert build_alert_update(entry, description).summary == expected
