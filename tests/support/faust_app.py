"""Real Faust agents for tests."""

from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from offnominal.agents.faust_agents import AgentClient
from offnominal.daemon.faust_app import AgentApp


@asynccontextmanager
async def run_agents(*topics):
    """Run an application with the agents of `topics`, and yield an `AgentClient` for each."""
    with TemporaryDirectory() as data_directory:
        app = AgentApp(data_directory)
        agents = [AgentClient(app, topic) for topic in topics]
        async with app:
            yield agents
