"""Running a command's coroutine against the Kafka cluster that the settings name.

The imports are inside the functions, because `--help` loads this module.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from offnominal.models.errors import InvalidInputError

if TYPE_CHECKING:
    from offnominal.daemon.kafka.client_factory import KafkaClientFactory
    from offnominal.daemon.operations.state_reader import KafkaStateReader


def run_with_clients[Result](
    config_path: Path | None, broker: str | None, action: Callable[["KafkaClientFactory"], Awaitable[Result]]
) -> Result:
    """Run `action` in a new event loop and return its result. Kafka errors are raised as `OffnominalError`.

    Args:
        config_path: The value of `--config`.
        broker: The value of `--broker`.
        action: Receives the client factory of the cluster.
    """
    import asyncio

    from pydantic import ValidationError

    from offnominal.agents.json_codec import format_validation_error
    from offnominal.daemon.kafka.client_factory import KafkaClientFactory, translate_kafka_errors
    from offnominal.daemon.settings import load_settings

    clients = KafkaClientFactory.from_settings(load_settings(config_path, broker=broker))

    async def run_action() -> Result:
        return await action(clients)

    try:
        with translate_kafka_errors(clients.address):
            return asyncio.run(run_action())
    except ValidationError as error:  # An argument does not fit an operator command's field, such as a long name.
        raise InvalidInputError(format_validation_error(error)) from error


def run_with_state_reader[Result](
    config_path: Path | None, broker: str | None, action: Callable[["KafkaStateReader"], Awaitable[Result]]
) -> Result:
    """Call `run_with_clients` with `config_path` and `broker`, but pass `action` a reader of the cluster's state."""
    from offnominal.daemon.operations.state_reader import KafkaStateReader

    async def run_action(clients: "KafkaClientFactory") -> Result:
        return await action(await KafkaStateReader.from_cluster(clients))

    return run_with_clients(config_path, broker, run_action)
