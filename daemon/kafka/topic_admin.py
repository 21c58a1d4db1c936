"""Creating one topic, or correcting an existing one, within the cluster's ACLs and policies."""

import logging
from contextlib import suppress
from typing import NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from offnominal.daemon.kafka.aiokafka_compat import reassign_partitions
from offnominal.daemon.kafka.client_factory import AUTHORIZATION_ERRORS
from offnominal.daemon.kafka.topic_config import TopicConfig
from offnominal.models.errors import AuthorizationError, BrokerUnavailableError, ConfigurationError

log = logging.getLogger(__name__)

MAX_REPLICATION_FACTOR = 3
TRANSACTION_REPLICATION_SETTING = "transaction.state.log.replication.factor"
TOPIC_CONFIG_SOURCE = 1
"""The protocol's code for a value that is set on the topic itself."""
POLICY_ERRORS = (errors.PolicyViolationError, errors.InvalidConfigurationError)
PERMISSION_HINT = "run `offnominal topics` as a user who may create and alter topics"


class TopicSpec(NamedTuple):
    name: str
    partition_count: int
    config: TopicConfig


class ResourceConfig(NamedTuple):
    values: dict[str, str]
    overrides: dict[str, str]
    """The values that a topic does not inherit from the broker."""


def _raise_for_code(error_code: int, detail: str | None) -> None:
    if error_code:
        raise errors.for_code(error_code)(detail)


def _build_refusal(error: errors.KafkaError, problem: str, fix: str) -> Exception:
    """Return the exception for a request that failed with `error`. A transient error stays as it is, for a retry."""
    if isinstance(error, AUTHORIZATION_ERRORS):
        return AuthorizationError(f"{problem}, which the ACLs forbid; {PERMISSION_HINT}, or {fix}")
    if error.retriable:
        return error  # type: ignore[no-any-return]
    return ConfigurationError(f"{problem}, which the cluster refuses ({error}); {fix}")


async def _describe_config(admin: AIOKafkaAdminClient, resource: ConfigResource) -> ResourceConfig:
    (response,) = await admin.describe_configs([resource])
    ((error_code, *_, entries),) = response.resources
    _raise_for_code(error_code, f"DescribeConfigs on {resource.name}")
    values = {name: value for name, value, *_ in entries}
    overrides = {name: value for name, value, _, source, *_ in entries if source == TOPIC_CONFIG_SOURCE}
    return ResourceConfig(values, overrides)


async def fetch_broker_ids(admin: AIOKafkaAdminClient) -> list[int]:
    """Return the IDs of the brokers that are up, in ascending order."""
    return sorted(broker["node_id"] for broker in (await admin.describe_cluster())["brokers"])


async def fetch_min_replication_factor(admin: AIOKafkaAdminClient) -> int:
    """Return the fewest replicas that a new topic may have.

    Metadata lists only the brokers that are up. The replication factor of the transaction log, where the ACLs show
    it, also counts those that have yet to start, and the daemon cannot commit without them.
    """
    broker_ids = await fetch_broker_ids(admin)
    if not broker_ids:
        raise BrokerUnavailableError("no Kafka broker is ready to hold a topic")
    resource = ConfigResource(ConfigResourceType.BROKER, str(broker_ids[0]), {TRANSACTION_REPLICATION_SETTING: None})
    broker_count = len(broker_ids)
    with suppress(*AUTHORIZATION_ERRORS, errors.InvalidRequestError):
        config = await _describe_config(admin, resource)
        broker_count = max(broker_count, int(config.values.get(TRANSACTION_REPLICATION_SETTING) or 1))
    return min(broker_count, MAX_REPLICATION_FACTOR)


async def _request_creation(admin: AIOKafkaAdminClient, spec: TopicSpec, replication_factor: int) -> None:
    configs = spec.config.list_creation_configs()
    for config in configs:
        topic = NewTopic(spec.name, spec.partition_count, replication_factor, topic_configs=config)
        ((_, error_code, detail),) = (await admin.create_topics([topic])).topic_errors
        if errors.for_code(error_code) not in POLICY_ERRORS:
            break
    _raise_for_code(error_code, detail)


async def create_topic(admin: AIOKafkaAdminClient, spec: TopicSpec, min_replication_factor: int) -> bool:
    """Create the topic of `spec` with as many replicas as possible, and return False if it already exists.

    The first attempt has `MAX_REPLICATION_FACTOR`, because Kafka also assigns replicas to brokers that are down.

    Raises:
        BrokerUnavailableError: The cluster has fewer brokers than `min_replication_factor`.
        AuthorizationError, ConfigurationError: The ACLs or a policy forbid the topic.
    """
    for replication_factor in range(MAX_REPLICATION_FACTOR, min_replication_factor - 1, -1):
        try:
            await _request_creation(admin, spec, replication_factor)
        except errors.TopicAlreadyExistsError:
            return False
        except errors.KafkaError as error:
            if isinstance(error, errors.InvalidReplicationFactorError):
                continue
            if isinstance(error, POLICY_ERRORS) and replication_factor > min_replication_factor:
                continue
            *_, config = spec.config.list_creation_configs()
            fix = f"have it created with {_format_config(config) or 'any configuration'}"
            raise _build_refusal(
                error, f"the topic {spec.name} is missing or hidden, and must be created", fix
            ) from None
        return True
    raise BrokerUnavailableError(
        f"the topic {spec.name} needs {min_replication_factor} replicas, because of the brokers' "
        f"{TRANSACTION_REPLICATION_SETTING}, but fewer brokers have started"
    )


def _format_config(values: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items())


async def correct_config(admin: AIOKafkaAdminClient, spec: TopicSpec) -> None:
    """Give the existing topic of `spec` the values that it needs, or raise an error that names them."""
    if not any((spec.config.required, spec.config.defaults, spec.config.minimums)):
        return
    actual = await _describe_config(admin, ConfigResource(ConfigResourceType.TOPIC, spec.name))
    corrections = spec.config.find_corrections(actual.values, actual.overrides)
    if not corrections:
        return
    description = f"{spec.name} has {_format_config({name: actual.values[name] for name in corrections})}"
    # AlterConfigs replaces all of a topic's overrides.
    resource = ConfigResource(ConfigResourceType.TOPIC, spec.name, actual.overrides | corrections)
    try:
        (response,) = await admin.alter_configs([resource])
        ((error_code, detail, *_),) = response.resources
        _raise_for_code(error_code, detail)
    except errors.KafkaError as error:
        problem = f"{description}, so it would lose records and must be altered"
        raise _build_refusal(error, problem, f"set {_format_config(corrections)}") from None
    log.warning("%s; changed it to %s", description, _format_config(corrections))


async def correct_replication(admin: AIOKafkaAdminClient, name: str, replicas: dict[int, list[int]]) -> None:
    """Add replicas to each partition of the topic `name` that has only one, if other brokers are up.

    Args:
        admin: A connected client.
        name: The topic.
        replicas: The broker IDs of each partition's replicas, by partition index.
    """
    leaders = {index: broker_ids[0] for index, broker_ids in replicas.items() if len(broker_ids) == 1}
    live_ids = await fetch_broker_ids(admin) if leaders else []
    if len(live_ids) < 2:
        return
    replication_factor = min(len(live_ids), MAX_REPLICATION_FACTOR)
    assignments = {}
    for index, leader in leaders.items():
        # Followers are the next broker IDs after the leader's, cyclically, which spreads them as the leaders are.
        followers = [node for node in live_ids if node > leader] + [node for node in live_ids if node < leader]
        assignments[index] = [leader, *followers][:replication_factor]
    try:
        await reassign_partitions(admin, name, assignments)
    except errors.KafkaError as error:
        problem = f"{name} has one replica, so it would be lost with its broker and must be reassigned"
        fix = f"give it {replication_factor} replicas with kafka-reassign-partitions.sh"
        raise _build_refusal(error, problem, fix) from None
    log.warning("%s has one replica; changed it to %d", name, replication_factor)


async def add_partitions(admin: AIOKafkaAdminClient, spec: TopicSpec) -> None:
    """Grow the existing topic of `spec` to its `partition_count`."""
    try:
        await admin.create_partitions({spec.name: NewPartitions(spec.partition_count)})
    except errors.InvalidPartitionsError:
        pass  # Another worker has already added them.
    except errors.KafkaError as error:
        problem = f"{spec.name} has fewer partitions than its input, and must be altered"
        raise _build_refusal(error, problem, f"give it {spec.partition_count} partitions") from None
