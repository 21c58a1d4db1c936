"""Creating and correcting topics, on a real cluster of two brokers that has a topic policy."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from offnominal.agents.topics import Topic
from offnominal.daemon.kafka import embedded_broker
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.embedded_broker import find_free_port, run_broker
from offnominal.daemon.kafka.resource_names import ResourceNames
from offnominal.daemon.kafka.topics import check_external_topics, create_all_topics, create_topics
from offnominal.models.errors import BrokerUnavailableError, ConfigurationError
from tests.support.kafka import run_admin_action
from tests.support.polling import wait_until

POLICY_SOURCE = Path(__file__).parents[1] / "fixtures" / "ManagedClusterPolicy.java"
STORAGE_FLAGS = ["--cluster-id=dHdvLWJyb2tlci1jbHVzdA"]


def create_clients(address, prefix, **topics):
    return KafkaClientFactory(address, names=ResourceNames(prefix, **topics))


def create_plain_topic(address, name, config=None, replication_factor=2):
    topic = NewTopic(name, 2, replication_factor, topic_configs=config)
    run_admin_action(address, lambda admin: admin.create_topics([topic]))
    wait_until(lambda: read_config(address, name))


def read_config(address, name):
    resource = ConfigResource(ConfigResourceType.TOPIC, name)
    (response,) = run_admin_action(address, lambda admin: admin.describe_configs([resource]))
    return {name: value for name, value, *_ in response.resources[0][-1]}


def wait_for_config(address, name, expected):
    wait_until(lambda: expected.items() <= read_config(address, name).items(), f"{expected} on {name}")


def read_replica_counts(address, name):
    topics = run_admin_action(address, lambda admin: admin.describe_topics())
    return {
        len(partition["replicas"]) for topic in topics if topic["topic"] == name for partition in topic["partitions"]
    }


def count_brokers(address):
    return len(run_admin_action(address, lambda admin: admin.describe_cluster())["brokers"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Topics are requested before the second broker has started, and while it is down. Then it starts again."""
    if not shutil.which("javac"):
        pytest.skip("needs javac to compile the topic policy")
    directory = tmp_path_factory.mktemp("cluster")
    jars = embedded_broker.fetch_kafka()
    classpath = os.pathsep.join(map(str, jars))
    subprocess.run(
        ["javac", "--release=17", "-proc:none", "-cp", classpath, "-d", directory, POLICY_SOURCE], check=True
    )
    first_port, second_port, controller_port = (find_free_port() for _ in range(3))
    shared_properties = f"""
        controller.quorum.voters=1@127.0.0.1:{controller_port}
        transaction.state.log.replication.factor=2
        create.topic.policy.class.name=ManagedClusterPolicy
    """
    first_properties = f"""{shared_properties}
        listeners=PLAINTEXT://127.0.0.1:{first_port},CONTROLLER://127.0.0.1:{controller_port}
    """
    second_properties = f"""{shared_properties}
        process.roles=broker
        node.id=2
        listeners=PLAINTEXT://127.0.0.1:{second_port}
    """
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(embedded_broker, "fetch_kafka", lambda: [*jars, directory])
        with run_broker(directory / "1", first_port, first_properties, STORAGE_FLAGS) as first_broker:
            address = first_broker.address
            wait_until(lambda: count_brokers(address) == 1)
            with pytest.raises(BrokerUnavailableError) as early_error:
                asyncio.run(create_topics(create_clients(address, "early"), [Topic.COMMANDS]))
            with run_broker(directory / "2", second_port, second_properties, STORAGE_FLAGS):
                wait_until(lambda: count_brokers(address) == 2)
            wait_until(lambda: count_brokers(address) == 1)
            asyncio.run(create_topics(create_clients(address, "degraded"), [Topic.COMMANDS]))
            with run_broker(directory / "2", second_port, second_properties) as second_broker:
                wait_until(lambda: count_brokers(address) == 2)
                yield SimpleNamespace(address=address, early_message=str(early_error.value))
                second_broker.process.kill()
            first_broker.process.kill()


def test_topic_is_not_created_before_enough_brokers_have_started(cluster):
    assert "early.commands needs 2 replicas" in cluster.early_message
    assert read_replica_counts(cluster.address, "early.commands") == set()


def test_topic_has_a_replica_on_a_broker_that_was_down(cluster):
    assert read_replica_counts(cluster.address, "degraded.commands") == {2}


def test_single_replica_is_replicated(cluster):
    create_plain_topic(cluster.address, "single.commands", replication_factor=1)
    asyncio.run(create_topics(create_clients(cluster.address, "single"), [Topic.COMMANDS]))
    wait_until(lambda: read_replica_counts(cluster.address, "single.commands") == {2})


@pytest.mark.parametrize(("prefix", "expected_segment_bytes"), [("managed", "52428800"), ("strict", "1073741824")])
def test_topics_are_created_within_the_policy(cluster, prefix, expected_segment_bytes):
    asyncio.run(create_all_topics(create_clients(cluster.address, prefix), 1))
    expected = {"cleanup.policy": "compact", "segment.bytes": expected_segment_bytes}
    wait_for_config(cluster.address, f"{prefix}.frames.state", expected)


def test_policy_violation_names_its_cause_and_the_configuration(cluster):
    with pytest.raises(ConfigurationError, match=r"the name is reserved.*cleanup\.policy=compact"):
        asyncio.run(create_topics(create_clients(cluster.address, "forbidden"), [Topic.MODELS]))


def test_existing_topics_are_corrected_and_keep_their_other_settings(cluster):
    own_config = {"segment.ms": "86400000"}
    expected_configs = {
        "auto.commands": {"retention.ms": "-1"},
        "auto.alerts": {"retention.ms": "-1"},
        "auto.models": {"cleanup.policy": "compact"},
        "auto.fault-types": {"cleanup.policy": "compact"},
        "auto.frames.state": {"cleanup.policy": "compact"},
        "auto.dead-letters": {"max.message.bytes": "2097152"},
        "auto.frames": {"retention.ms": "604800000"},
    }
    for name in expected_configs:
        create_plain_topic(cluster.address, name, own_config)
    asyncio.run(create_all_topics(create_clients(cluster.address, "auto"), 1))
    for name, expected in expected_configs.items():
        wait_for_config(cluster.address, name, expected | own_config)


def test_deliberate_retention_is_kept_for_alerts_but_not_for_commands(cluster):
    for name in ("limited.alerts", "limited.commands"):
        create_plain_topic(cluster.address, name, {"retention.ms": "31536000000"})
    asyncio.run(create_topics(create_clients(cluster.address, "limited"), [Topic.ALERTS, Topic.COMMANDS]))
    wait_for_config(cluster.address, "limited.commands", {"retention.ms": "-1"})
    assert read_config(cluster.address, "limited.alerts")["retention.ms"] == "31536000000"


def test_missing_external_topic_is_refused(cluster):
    clients = create_clients(cluster.address, "external", frames_topic="telemtry")
    with pytest.raises(ConfigurationError, match="setting frames_topic: telemtry is missing"):
        asyncio.run(check_external_topics(clients))
