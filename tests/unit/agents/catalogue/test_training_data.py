import pytest

from offnominal.agents.catalogue.classifier import MIN_SAMPLES
from offnominal.agents.catalogue.training_data import collect_episode_series, count_unnamed_classes, replay_fault_types
from offnominal.models.errors import InvalidInputError
from tests.support.catalogue import EROSION, FOULING, build_samples, build_test_exemplar


def test_samples_are_sorted_and_deduplicated(model):
    expected = {episode_id: build_samples(model, episode_id, EROSION, MIN_SAMPLES) for episode_id in "ab"}
    assert collect_episode_series(model, expected["a"][::-1] + expected["b"] * 2) == expected


def test_short_episode_does_not_count_towards_the_minimum(model):
    samples = build_samples(model, "a", EROSION, MIN_SAMPLES) + build_samples(model, "b", EROSION, MIN_SAMPLES - 1)
    with pytest.raises(InvalidInputError, match=r"needs 2 episodes .* found 1"):
        collect_episode_series(model, samples)


def test_replay_gives_the_published_types(model, recorder):
    exemplars = [build_test_exemplar(model, "a", EROSION), build_test_exemplar(model, "b", FOULING)]
    recorder.send_messages(exemplars)
    assert replay_fault_types(model, exemplars) == {"a": recorder.get_type("a"), "b": recorder.get_type("b")}


def test_type_with_one_named_episode_is_not_an_unnamed_class():
    fault_types = {"a": "type-1", "b": "type-1", "c": "type-2"}
    assert count_unnamed_classes(dict.fromkeys(fault_types, ()), fault_types, {"a": "Erosion"}) == 1
