"""The dashboard's HTTP routes, on a test server in this process."""

import asyncio
from http import HTTPStatus

import pytest
from aiohttp.test_utils import TestClient, TestServer

from offnominal.agents.operations.alert_store import AlertStore
from offnominal.agents.operations.operator_state import OperatorState
from offnominal.daemon.dashboard.state import DashboardState
from offnominal.daemon.dashboard.web_app import STATIC_FILES, create_dashboard_app


def fetch_response(path, headers=None):
    operator_state = OperatorState({})
    app = create_dashboard_app(DashboardState(AlertStore(lambda: operator_state), operator_state))

    async def send_request():
        async with TestClient(TestServer(app)) as client:
            return await client.get(path, headers=headers)

    return asyncio.run(send_request())


@pytest.mark.parametrize("path", STATIC_FILES)
def test_static_file_has_a_content_security_policy(path):
    assert "default-src 'self'" in fetch_response(path).headers["Content-Security-Policy"]


@pytest.mark.parametrize("query", ["", "?line=-1", "?line=x&asset=unknown&inspection=unknown"])
def test_state_accepts_missing_or_invalid_parameters(query):
    assert fetch_response(f"/state{query}").status == HTTPStatus.OK


def test_foreign_host_header_is_rejected():
    assert fetch_response("/state", {"Host": "other.test"}).status == HTTPStatus.MISDIRECTED_REQUEST
