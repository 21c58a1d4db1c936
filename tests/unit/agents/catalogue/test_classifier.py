from dataclasses import replace

import numpy as np
import pytest
import torch

from offnominal.agents.catalogue.classifier import METADATA_SIZE, MIN_SAMPLES, Classifier
from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.models.errors import InvalidInputError
from offnominal.models.lgad import Lgad
from tests.support.catalogue import EROSION, CatalogueRecorder, build_samples


@pytest.fixture
def classifier(model):
    """An untrained classifier of the model's signals."""
    signals = model.columns.signals
    return Classifier(signals, np.eye(len(signals)), ["a", "b"], Lgad(len(signals), METADATA_SIZE, 2))


def test_handler_rejects_a_classifier_with_a_signal_that_the_model_lacks(model, classifier):
    incompatible = replace(classifier, signals=["oil_bar", *classifier.signals[1:]])
    with pytest.raises(InvalidInputError, match="signals that the model lacks: oil_bar"):
        CatalogueHandler(model, incompatible)


def test_model_may_have_more_signals_than_the_classifier(model, classifier):
    replace(classifier, signals=classifier.signals[:0:-1]).check_signals(model)


def test_short_episode_gets_no_prediction(model, classifier):
    assert classifier.predict(build_samples(model, "a", EROSION, MIN_SAMPLES - 1)) == {}


def test_loaded_classifier_predicts_as_the_saved_one(model, classifier):
    samples = build_samples(model, "a", EROSION, MIN_SAMPLES)
    loaded = Classifier.from_bytes(classifier.to_bytes(), torch.device("cpu"))
    assert loaded.predict(samples) == classifier.predict(samples) != {}


def test_first_prediction_is_published_with_the_next_exemplar(model, classifier):
    recorder = CatalogueRecorder(model, classifier)
    recorder.add_episode("a", EROSION)
    samples = build_samples(model, "a", EROSION, MIN_SAMPLES)
    recorder.send_messages(samples)
    assert "classes" not in recorder.alerts["a"].details
    recorder.add_episode("a", EROSION)
    assert classifier.predict(samples).items() <= recorder.alerts["a"].details.items()
