"""A Faust application that runs agents, timers and services, and has no Kafka connection of its own.

Faust's topics and tables are not used: they acknowledge events that failed, commit offsets past rejected sends, and
cost many times the CPU. `offnominal.daemon.kafka` takes their place.
"""

import asyncio
import logging
from collections.abc import Iterable

import faust
from faust.app.base import BootStrategy
from faust.types.fixups import FixupT
from mode import ServiceT

log = logging.getLogger(__name__)


class AgentBootStrategy(BootStrategy):
    def server(self) -> Iterable[ServiceT]:
        return self.agents()


class AgentApp(faust.App):
    BootStrategy = AgentBootStrategy
    logger = log

    def __init__(self, data_directory: str) -> None:
        """Create the application on the running event loop. Faust creates empty directories in `data_directory`."""
        # With the process's environment, Faust would read unprefixed variables such as APP_VERSION and WEB_PORT.
        super().__init__(
            "offnominal", env={}, web_enabled=False, datadir=data_directory, loop=asyncio.get_running_loop()
        )

    def _init_fixups(self) -> list[FixupT]:
        return []  # The only one starts Django if DJANGO_SETTINGS_MODULE is set.

    async def on_start(self) -> None:
        await super().on_start()
        self.flow_control.resume()  # Channels start paused, and otherwise only Faust's consumer resumes them.

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False  # There are no tables. False means "not stopped", after which Faust starts timers and services.

    async def _stop_consumer(self) -> None:
        pass  # Faust's consumer is never started.
