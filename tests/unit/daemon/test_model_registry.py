import asyncio
from dataclasses import replace

import pytest

from offnominal.agents.commands import DEFAULT_ENGINE_TYPE, RollbackCommand
from offnominal.agents.engines.frames import Columns
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.daemon import model_registry
from offnominal.daemon.model_registry import ModelRegistry
from offnominal.daemon.settings import Settings
from offnominal.models.errors import ConfigurationError

ROLLBACK = RollbackCommand(engine_type=DEFAULT_ENGINE_TYPE)


@pytest.fixture
def compatible_model(model):
    return replace(model, learn_frames=200)


@pytest.fixture
def model_without_first_signal(model):
    columns = model.columns
    signals = ["other", *columns.signals[1:]]
    return replace(model, columns=Columns(columns.time, columns.asset, columns.conditions, signals))


@pytest.fixture
def registry(model_path, release_files, compatible_model, model_without_first_signal, tmp_path, monkeypatch):
    """A registry with a classifier, whose models topic has `compatible_model` and `model_without_first_signal`."""
    stored_models = {model.version: model.to_bytes() for model in (compatible_model, model_without_first_signal)}

    async def fetch_model(clients, version):
        return stored_models.get(version, b"")

    monkeypatch.setattr(model_registry, "fetch_model", fetch_model)
    classifier_path = tmp_path / "classifier"
    classifier_path.write_bytes(release_files["classifier"])
    return ModelRegistry(Settings(model=model_path, classifier=classifier_path, device="cpu"))


def build_releases(deployed_model, *promoted_models):
    promotions = [model.create_release_command("promote", DEFAULT_ENGINE_TYPE) for model in promoted_models]
    return [deployed_model.create_release_command("deploy", DEFAULT_ENGINE_TYPE), *promotions]


def build_state(commands):
    return OperatorState({str(index): command for index, command in enumerate(commands)})


def apply_commands(registry, commands):
    asyncio.run(registry.activate_models(build_state(commands), clients=None))


def get_gauge(registry, name):
    (value,) = [sample.value for sample in registry.collect_gauges() if sample.name == name]
    return value


def test_model_file_is_deployed_only_if_new(registry, model, compatible_model):
    deploy_commands = build_releases(model)
    assert registry.create_deploy_commands(build_state([])) == deploy_commands
    assert registry.create_deploy_commands(build_state(build_releases(compatible_model))) == deploy_commands
    assert registry.create_deploy_commands(build_state(build_releases(model, compatible_model))) == []


def test_promoted_model_is_activated_with_the_classifier(registry, model, compatible_model):
    apply_commands(registry, build_releases(model, compatible_model))
    assert registry.get_active_versions() == [compatible_model.version]
    assert not get_gauge(registry, "classifier_disabled")


def test_model_file_with_other_columns_is_refused(registry, model_path, model_without_first_signal):
    with pytest.raises(ConfigurationError, match=f"other.*`offnominal promote {model_path} --afresh`"):
        registry.create_deploy_commands(build_state(build_releases(model_without_first_signal)))


def test_model_file_with_other_columns_is_deployed_after_its_promotion(registry, model, model_without_first_signal):
    state = build_state(build_releases(model_without_first_signal, model))
    assert registry.create_deploy_commands(state) == build_releases(model)


def test_replaced_model_file_keeps_and_follows_a_later_promotion(registry, model, compatible_model):
    commands = [*build_releases(model), *build_releases(replace(model, learn_frames=300), compatible_model)]
    assert registry.create_deploy_commands(build_state(commands)) == []
    apply_commands(registry, commands)
    assert registry.get_active_versions() == [compatible_model.version]


def test_replaced_model_file_is_deployed_again_without_a_promotion(registry, model, compatible_model):
    state = build_state([*build_releases(model), *build_releases(compatible_model)])
    assert registry.create_deploy_commands(state) == build_releases(model)


def test_model_file_substitutes_for_a_compatible_file_of_another_worker(registry, model):
    apply_commands(registry, build_releases(replace(model, learn_frames=300)))
    assert registry.get_active_versions() == [model.version]
    assert not get_gauge(registry, "model_unloadable")


@pytest.mark.parametrize("changes", [{}, {"learn_frames": 300}])
def test_old_worker_does_not_revert_to_its_columns_in_an_upgrade(registry, model, model_without_first_signal, changes):
    commands = build_releases(model, model_without_first_signal)
    apply_commands(registry, commands)
    apply_commands(registry, [*commands, *build_releases(replace(model_without_first_signal, **changes))])
    assert registry.get_active_versions() == [model_without_first_signal.version]


def test_unloadable_promotion_with_other_columns_is_refused(registry, model, model_without_first_signal):
    commands = build_releases(model, replace(model_without_first_signal, learn_frames=300))
    apply_commands(registry, commands)
    with pytest.raises(ConfigurationError, match="rollback --afresh"):
        registry.check_active_columns(build_state(commands))


def test_unloadable_model_leaves_the_previous_one_active(registry, model, caplog):
    commands = build_releases(model, replace(model, learn_frames=300))
    apply_commands(registry, commands)
    apply_commands(registry, commands)
    assert registry.get_active_versions() == [model.version]
    assert get_gauge(registry, "model_unloadable")
    assert caplog.text.count("cannot load") == 1


def test_model_that_lacks_a_signal_runs_without_the_classifier(registry, model, model_without_first_signal, caplog):
    apply_commands(registry, build_releases(model, model_without_first_signal))
    assert registry.get_active_versions() == [model_without_first_signal.version]
    assert registry.active_models[DEFAULT_ENGINE_TYPE].classifier is None
    assert registry.create_catalogue_handler()
    assert get_gauge(registry, "classifier_disabled")
    assert model.columns.signals[0] in caplog.text


def test_rollback_enables_the_classifier_again(registry, model, model_without_first_signal):
    releases = build_releases(model, model_without_first_signal)
    apply_commands(registry, releases)
    apply_commands(registry, [*releases, ROLLBACK])
    assert registry.get_active_versions() == [model.version]
    assert registry.active_models[DEFAULT_ENGINE_TYPE].classifier
    assert not get_gauge(registry, "classifier_disabled")
